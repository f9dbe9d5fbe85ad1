/* Keeps a session of the C client through the kills. The only argument is the connect string. */

#define THREADED

#include <assert.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <zookeeper/zookeeper.h>

/* A watch that must fire once, with this type of event. */
struct watch {
    int type;
    sem_t fired;
};

static void on_event(zhandle_t *, int type, int, const char *, void *context) {
    struct watch *watch = context;
    if (type != ZOO_SESSION_EVENT) {
        assert(type == watch->type);
        sem_post(&watch->fired);
    }
}

static struct watch *expecting(struct watch *watch, int type) {
    watch->type = type;
    sem_init(&watch->fired, 0, 0);
    return watch;
}

/* Waits for an answer. After a kill, that shows that the client has reached a running member. */
static void reconnect(zhandle_t *client) {
    int code;
    do {
        code = zoo_exists(client, "/", 0, NULL);
    } while (code == ZCONNECTIONLOSS);
    assert(code == ZOK);
}

static zhandle_t *open_session(const char *hosts) {
    zhandle_t *client = zookeeper_init(hosts, NULL, 30000, NULL, NULL, 0);
    assert(client);
    reconnect(client);
    return client;
}

static int create(zhandle_t *client, const char *path, int mode) {
    return zoo_create(client, path, "one", 3, &ZOO_OPEN_ACL_UNSAFE, mode, NULL, 0);
}

/* Sets /mine in a multi that succeeds only if /mine was at the given version.
 * The client aborts on a reply to a multi that has the wrong shape, failed or not. */
static void set_if_at(zhandle_t *client, int version, int expected) {
    zoo_op_t steps[2];
    zoo_op_result_t results[2];
    zoo_set_op_init(&steps[0], "/mine", "two", 3, -1, NULL);
    zoo_check_op_init(&steps[1], "/mine", version + 1);
    assert(zoo_multi(client, 2, steps, results) == expected);
}

int main(int, char **arguments) {
    setlinebuf(stdout);
    zoo_set_debug_level(0);
    zhandle_t *client = open_session(arguments[1]);
    int64_t session = zoo_client_id(client)->client_id;
    assert(create(client, "/mine", ZOO_EPHEMERAL) == ZOK);
    assert(create(client, "/signal", ZOO_PERSISTENT) == ZOK);

    struct watch watches[3];
    struct String_vector children;
    struct Stat stat;
    assert(zoo_wexists(client, "/signal", on_event, expecting(&watches[0], ZOO_CHANGED_EVENT), NULL) == ZOK);
    assert(zoo_wexists(client, "/signal/new", on_event, expecting(&watches[1], ZOO_CREATED_EVENT), NULL) == ZNONODE);
    assert(zoo_wget_children(client, "/signal", on_event, expecting(&watches[2], ZOO_CHILD_EVENT), &children) == ZOK);
    assert(children.count == 0);

    /* The test kills a member after each "ready", and then sends a line. */
    char line[16];
    for (int kills = 0; puts("ready"), fgets(line, sizeof line, stdin); kills++) {
        reconnect(client);
        set_if_at(client, kills + 1, ZBADVERSION);
        set_if_at(client, kills, ZOK);
        int length = sizeof line;
        assert(zoo_get(client, "/mine", 0, line, &length, &stat) == ZOK);
        assert(length == 3 && memcmp(line, "two", 3) == 0);
        assert(stat.ephemeralOwner == session && zoo_client_id(client)->client_id == session);
    }

    /* No watch has fired during the kills, and each still works. */
    for (int i = 0; i < 3; i++) {
        assert(sem_trywait(&watches[i].fired) != 0);
    }
    zhandle_t *other = open_session(arguments[1]);
    assert(zoo_set(other, "/signal", "go on", 5, 0) == ZOK);
    assert(create(other, "/signal/new", ZOO_PERSISTENT) == ZOK);
    for (int i = 0; i < 3; i++) {
        assert(sem_wait(&watches[i].fired) == 0);
    }

    struct watch gone;
    assert(zoo_wexists(other, "/mine", on_event, expecting(&gone, ZOO_DELETED_EVENT), NULL) == ZOK);
    assert(zookeeper_close(client) == ZOK);
    assert(sem_wait(&gone.fired) == 0);
    puts("done");
}
