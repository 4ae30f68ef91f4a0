import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.ExactlyOnceSupport;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** A connector that follows {@code file}, and writes each line to {@code topic}. */
public final class LineSource extends SourceConnector {
    private Map<String, String> settings = Map.of();

    @Override
    public String version() {
        return "1";
    }

    @Override
    public ConfigDef config() {
        return new ConfigDef()
                .define("file", ConfigDef.Type.STRING, ConfigDef.Importance.HIGH, "The file to follow")
                .define("topic", ConfigDef.Type.STRING, ConfigDef.Importance.HIGH, "Where its lines go");
    }

    @Override
    public ExactlyOnceSupport exactlyOnceSupport(Map<String, String> proposed) {
        return ExactlyOnceSupport.SUPPORTED;
    }

    @Override
    public void start(Map<String, String> given) {
        settings = given;
    }

    @Override
    public Class<? extends Task> taskClass() {
        return Reader.class;
    }

    @Override
    public List<Map<String, String>> taskConfigs(int most) {
        return List.of(settings);
    }

    @Override
    public void stop() {}

    /** Its offset is the number of lines that it has read. */
    public static final class Reader extends SourceTask {
        private String file;
        private String topic;
        private int done;

        @Override
        public String version() {
            return "1";
        }

        @Override
        public void start(Map<String, String> settings) {
            file = settings.get("file");
            topic = settings.get("topic");
            var stored = context.offsetStorageReader().offset(Map.of("file", file));
            done = stored == null ? 0 : ((Number) stored.get("lines")).intValue();
        }

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            Thread.sleep(50);
            String[] lines;
            try {
                lines = Files.readString(Path.of(file)).split("\n", -1);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            var records = new ArrayList<SourceRecord>();
            // What follows the last line break is still being written.
            while (done < lines.length - 1) {
                var line = lines[done++];
                var offset = Map.of("lines", done);
                records.add(new SourceRecord(Map.of("file", file), offset, topic, Schema.STRING_SCHEMA, line));
            }
            return records;
        }

        @Override
        public void stop() {}
    }
}
