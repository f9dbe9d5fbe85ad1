import java.io.StringReader;
import java.util.Properties;
import org.apache.zookeeper.server.quorum.flexible.QuorumMaj;

/** Prints the voters, as found by the parser that Curator runs on the member list at every connect. */
public class JavaConfig extends Stock {
    public static void main(String[] arguments) throws Exception {
        var members = new Properties();
        members.load(new StringReader(new String(zooKeeper(arguments[0]).getConfig(false, null))));
        System.out.println(new QuorumMaj(members).getVotingMembers().keySet());
    }
}
