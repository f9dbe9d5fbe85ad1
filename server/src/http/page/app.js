// Names, values and labels come from clients, so they enter the page only as text nodes.

const POLL_MS = 1000;
const CHART_POINTS = 60;

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 2 : 0 });
const hex = (value) => `0x${value.toString(16)}`;
const time = (unixMs) => new Date(unixMs).toLocaleString();
const span = (ms) => {
  const [unit, length] = [["d", 864e5], ["h", 36e5], ["min", 6e4]].find(([, length]) => ms >= 2 * length) ?? ["s", 1000];
  return `${Math.floor(ms / length)} ${unit}`;
};
const size = (bytes) => (bytes < 2 ** 20 ? `${number(bytes / 2 ** 10)} KiB` : `${number(bytes / 2 ** 20)} MiB`);

function make(tag, children, properties = {}) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...[children].flat());
  return element;
}

const note = (text) => make("p", text, { className: "note" });
const link = (path, text) => make("a", text, { href: `#${encodeURIComponent(path).replaceAll("%2F", "/")}` });
const flag = (isGood, text) => make("span", text, { className: isGood ? "good" : "bad" });

function table(headings, rows) {
  const row = (tag, cells) => make("tr", cells.map((cell) => make(tag, cell)));
  return make("table", [row("th", headings), ...rows.map((cells) => row("td", cells))]);
}

// Leaving an unchanged part alone keeps the reader's selection and place in it.
function show(id, ...children) {
  const fresh = make(byId(id).localName, children, { id });
  if (fresh.innerHTML !== byId(id).innerHTML) byId(id).replaceChildren(...fresh.childNodes);
}

async function get(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(5000) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const history = { rate: [], latency: [] };
let previous = { at: 0, statuses: new Map() };

function plot(name, value, unit) {
  const values = (history[name] = [...history[name], value].slice(-CHART_POINTS));
  const highest = Math.max(...values);
  const x = (index) => 600 - ((values.length - 1 - index) * 600) / (CHART_POINTS - 1);
  const points = values.map((value, index) => `${x(index)},${88 - (84 * value) / (highest || 1)}`);
  byId(`${name}-chart`).firstChild.setAttribute("points", points.join(" "));
  show(name, `${number(value)}${unit} now, ${number(highest)}${unit} at most in the last minute`);
}

async function showMembers() {
  const { asked, members } = await get("api/members");
  const now = performance.now();
  const seconds = (now - previous.at) / 1000;
  // A member that has restarted counts from zero again.
  const gain = ({ id, status }, field) => Math.max(0, (status?.[field] ?? 0) - (previous.statuses.get(id)?.[field] ?? Infinity));
  const total = (field) => members.reduce((sum, member) => sum + gain(member, field), 0);
  const latency = (micros, replies) => (replies ? micros / replies / 1000 : 0);

  const rows = members.map((member) => {
    const { id, address, status, lag } = member;
    const name = id === asked ? `${id} (this one)` : `${id}`;
    if (!status) return [name, address ?? "", flag(false, "no answer"), ...Array(6).fill("")];
    const waitsFor = status.closed_for_ms === null ? "not ready" : "closed";
    const role = status.role && status.unready ? waitsFor : status.role;
    const replies = gain(member, "replies");
    const figures = [lag, status.connections, status.watches, replies / seconds].map(number);
    const mean = `${number(latency(gain(member, "latency_micros"), replies))} ms`;
    return [name, address ?? "", flag(!status.unready, role ?? "no leader"), hex(status.zxid), ...figures, mean];
  });
  show("members", table(["Server", "Address", "Role", "Zxid", "Zxids behind", "Clients", "Watches", "Requests/s", "Latency"], rows));

  const ready = members.filter(({ status }) => status && !status.unready).length;
  const closed = members.find(({ status }) => status?.closed_for_ms)?.status.unready;
  const health = `${ready} of ${members.length} members are ready`;
  show("health", flag(ready === members.length, closed ? `${health}: ${closed}` : health));
  const own = members.find(({ id, status }) => id === asked && status)?.status;
  if (own) {
    show("tree-size", `${number(own.nodes)} nodes, ${size(own.tree_bytes)} of ${size(own.max_tree_bytes)}`);
    show("session-count", `${number(own.sessions)} in the cluster`);
  }
  if (previous.at) {
    plot("rate", total("replies") / seconds, "");
    plot("latency", latency(total("latency_micros"), total("replies")), " ms");
  }
  previous = { at: now, statuses: new Map(members.map(({ id, status }) => [id, status])) };
}

function currentPath() {
  return new URLSearchParams(`path=${location.hash.slice(1) || "/"}`).get("path");
}

async function showNode() {
  const path = currentPath();
  const names = path.split("/").filter(Boolean);
  const pathOf = (names) => `/${names.join("/")}`;
  show("crumbs", link("/", "root"), ...names.flatMap((name, index) => [" / ", link(pathOf(names.slice(0, index + 1)), name)]));
  const describe = ({ text, stat, children }) => {
    const owner = stat.ephemeral_owner ? `, ephemeral in session ${hex(stat.ephemeral_owner)}` : "";
    const changed = stat.mtime ? `, set ${time(stat.mtime)}` : "";
    const more = stat.num_children - children.length;
    return [
      note(`${number(stat.data_length)} bytes, version ${stat.version}${changed}${owner}`),
      text === null ? note("The data is not text.") : text && make("pre", text),
      make("ul", children.map((name) => make("li", link(pathOf([...names, name]), name)))),
      more > 0 ? note(`And ${number(more)} more children.`) : "",
    ];
  };
  const parts = await get(`api/node?${new URLSearchParams({ path })}`).then(describe, (error) => [flag(false, error.message)]);
  if (path === currentPath()) show("node", ...parts);
}

async function showHolders() {
  const { locks, suspected_deadlocks, sessions, is_whole } = await get("api/holders");
  const rings = suspected_deadlocks.flatMap((ring) => [
    make("h3", flag(false, "Suspected deadlock")),
    table(["Who", "Waits for", "Held by"], ring.map(({ waiter, lock, holder }) => [waiter, link(lock, lock), holder])),
  ]);
  const queues = locks.flatMap(({ path, contenders, queue }) => [
    make("h3", link(path, path)),
    table(
      ["State", "Who", "Kind", "For", "Token"],
      queue.map(({ holds, label, kind, elapsed_ms, token }) => [
        holds ? flag(true, "holds") : "waits",
        label,
        kind ?? "no lock's node",
        span(elapsed_ms),
        `${token}`,
      ]),
    ),
    contenders > queue.length ? note(`And ${number(contenders - queue.length)} more.`) : "",
  ]);
  const partial = is_whole ? "" : note("There are too many ephemeral nodes to look at them all.");
  show("locks", ...rings, ...(locks.length ? queues : [note("No lock is held.")]), partial);
  const owners = table(["Session", "Ephemeral nodes"], sessions.map(({ id, ephemerals }) => [hex(id), number(ephemerals)]));
  show("sessions", sessions.length ? owners : note("None has an ephemeral node that anyone may read."));
}

async function poll() {
  try {
    await Promise.all([showMembers(), showNode(), showHolders()]);
  } catch {
    show("health", flag(false, "This member does not answer. What is shown is out of date."));
  }
  setTimeout(poll, POLL_MS);
}

addEventListener("hashchange", showNode);
poll();
