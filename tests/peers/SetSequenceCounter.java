import java.io.File;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.zookeeper.server.DataTree;
import org.apache.zookeeper.server.persistence.FileTxnSnapLog;

/** Raises a node's sequence counter in a stopped server's data. Arguments: data directory, path, next number. */
public final class SetSequenceCounter {
    public static void main(String[] args) throws Exception {
        File directory = new File(args[0]);
        String path = args[1];
        int next = Integer.parseInt(args[2]);

        FileTxnSnapLog storage = new FileTxnSnapLog(directory, directory);
        DataTree tree = new DataTree();
        ConcurrentHashMap<Long, Integer> sessions = new ConcurrentHashMap<>();
        storage.restore(tree, sessions, (header, transaction, digest) -> {});
        tree.setCversionPzxid(path, next, tree.lastProcessedZxid);
        if (tree.getNode(path).stat.getCversion() != next) {
            throw new IllegalArgumentException("the counter of " + path + " is already past " + next);
        }
        storage.save(tree, sessions, true);
        System.exit(0);
    }
}
