import static java.nio.charset.StandardCharsets.UTF_8;
import static java.nio.file.StandardOpenOption.READ;
import static java.nio.file.StandardOpenOption.WRITE;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CompletionService;
import java.util.concurrent.ExecutorCompletionService;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.LongStream;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.ExponentialBackoffRetry;

/** Curator's mutex, driven by the commands that src/worker/mod.rs describes. Each caller is a thread. */
public final class CuratorWorker {
    // The layout of src/board.rs, in bytes.
    private static final int PHASE = 0;
    private static final int CYCLES = 8 * 8;
    private static final int OVERLAPS = 16 * 8;
    private static final int OUT_OF_TURN = 17 * 8;
    private static final int FIRST_SLOT = 24 * 8;
    private static final int SLOT_SIZE = 8 * 8;
    private static final long RAMP = 0;
    private static final long STOP = 2;
    private static final VarHandle WORD = MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.nativeOrder());

    private final ByteBuffer board;
    private final ExecutorService threads = Executors.newCachedThreadPool();
    private final Map<String, CuratorFramework> clients = new HashMap<>();
    private CuratorFramework client;

    private CuratorWorker(ByteBuffer board) {
        this.board = board;
    }

    public static void main(String[] args) {
        try (FileChannel file = FileChannel.open(Path.of(System.getenv("BENCHMARK_BOARD")), READ, WRITE)) {
            CuratorWorker worker = new CuratorWorker(file.map(FileChannel.MapMode.READ_WRITE, 0, file.size()));
            BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                System.out.println(worker.obey(line.split(" ")));
            }
            System.exit(0);
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);
        }
    }

    private String obey(String[] words) throws Exception {
        switch (words[0]) {
            case "connect":
                client = clients.computeIfAbsent(words[1], CuratorWorker::start);
                client.blockUntilConnected();
                return "";
            case "run":
                return run(words[1], words[2], Integer.parseInt(words[3]), Integer.parseInt(words[4]));
            case "schedule":
                long[] calls = Arrays.stream(words, 3, words.length).mapToLong(Long::parseLong).toArray();
                return follow(words[1], Long.parseLong(words[2]), calls);
            case "versions":
                return "Curator " + curatorVersion() + " on Java " + System.getProperty("java.version");
            default:
                throw new IllegalArgumentException("no such command: " + words[0]);
        }
    }

    private static String curatorVersion() throws IOException {
        String name = "/META-INF/maven/org.apache.curator/curator-recipes/pom.properties";
        Properties properties = new Properties();
        try (InputStream stream = InterProcessMutex.class.getResourceAsStream(name)) {
            if (stream != null) {
                properties.load(stream);
            }
        }
        return properties.getProperty("version", "of unknown version");
    }

    private static CuratorFramework start(String address) {
        CuratorFramework client = CuratorFrameworkFactory.builder()
                .connectString(address)
                .sessionTimeoutMs(20_000)
                // The server's own address would lead round the proxy.
                .ensembleTracker(false)
                .retryPolicy(new ExponentialBackoffRetry(100, 3))
                .build();
        client.start();
        return client;
    }

    private String run(String run, String keys, int first, int count) throws Exception {
        CompletionService<LongStream> callers = new ExecutorCompletionService<>(threads);
        for (int index = first; index < first + count; index++) {
            int caller = index;
            callers.submit(() -> cycleUntilStopped(run, keys, caller));
        }
        List<String> latencies = new ArrayList<>();
        for (int done = 0; done < count; done++) {
            callers.take().get().forEach(latency -> latencies.add(Long.toString(latency)));
        }
        return String.join(" ", latencies);
    }

    private LongStream cycleUntilStopped(String run, String keys, int caller) throws Exception {
        LongStream.Builder latencies = LongStream.builder();
        Mutex mutex = new Mutex(client, run, keys.equals("one") ? "shared" : Integer.toString(caller));
        int slot = keys.equals("one") ? 0 : caller;
        for (long count = 0; ; count++) {
            if (keys.equals("new")) {
                mutex = new Mutex(client, run, caller + "-" + count);
            }
            long start = System.nanoTime();
            mutex.acquire();
            body(slot, mutex.ticket(), 0);
            mutex.release();
            long phase = (long) WORD.getVolatile(board, PHASE);
            if (phase != RAMP) {
                latencies.add((System.nanoTime() - start) / 1000);
            }
            if (phase == STOP) {
                return latencies.build();
            }
        }
    }

    /** Makes one call for each pair of a due time in microseconds and a key. Gives the microseconds of each wait. */
    private String follow(String run, long bodyMilliseconds, long[] calls) throws Exception {
        List<String> waits = new ArrayList<>();
        long start = System.nanoTime();
        for (int index = 0; index < calls.length; index += 2) {
            long due = start + calls[index] * 1000;
            while (System.nanoTime() < due) {
                LockSupport.parkNanos(due - System.nanoTime());
            }
            long began = System.nanoTime();
            int key = (int) calls[index + 1];
            Mutex mutex = new Mutex(client, run, Integer.toString(key));
            mutex.acquire();
            waits.add(Long.toString((System.nanoTime() - began) / 1000));
            body(key, mutex.ticket(), bodyMilliseconds);
            mutex.release();
        }
        return String.join(" ", waits);
    }

    private void body(int slot, long ticket, long milliseconds) throws InterruptedException {
        int inside = FIRST_SLOT + slot * SLOT_SIZE;
        if (add(inside, 1) != 0) {
            add(OVERLAPS, 1);
        }
        if ((long) WORD.getAndSet(board, inside + 8, ticket) > ticket) {
            add(OUT_OF_TURN, 1);
        }
        add(CYCLES, 1);
        if (milliseconds > 0) {
            Thread.sleep(milliseconds);
        }
        add(inside, -1);
    }

    private long add(int offset, long amount) {
        return (long) WORD.getAndAdd(board, offset, amount);
    }

    /** Curator shows the holder's node only to a subclass. */
    private static final class Mutex extends InterProcessMutex {
        Mutex(CuratorFramework client, String run, String key) {
            super(client, "/bench/" + run + "/" + key);
        }

        long ticket() {
            String node = getLockPath();
            return Long.parseLong(node, node.lastIndexOf('-') + 1, node.length(), 10);
        }
    }
}
