import java.io.FileInputStream;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import java.util.Scanner;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.ZooKeeper;

/** Reads the path of a directory of certificates, creates a znode for its own subject alone, and prints that. */
public class JavaTls {
    public static void main(String[] arguments) throws Exception {
        String dir = new Scanner(System.in).nextLine();
        System.setProperty("zookeeper.clientCnxnSocket", "org.apache.zookeeper.ClientCnxnSocketNetty");
        System.setProperty("zookeeper.client.secure", "true");
        System.setProperty("zookeeper.ssl.keyStore.location", dir + "/app.pem");
        System.setProperty("zookeeper.ssl.trustStore.location", dir + "/ca.pem");
        var client = new ZooKeeper(arguments[0], 30_000, event -> {});
        client.create("/own", "from Java".getBytes(), ZooDefs.Ids.CREATOR_ALL_ACL, CreateMode.PERSISTENT);
        client.close();
        var own = CertificateFactory.getInstance("X.509").generateCertificate(new FileInputStream(dir + "/app.crt"));
        System.out.println(((X509Certificate) own).getSubjectX500Principal().getName());
        System.exit(0);
    }
}
