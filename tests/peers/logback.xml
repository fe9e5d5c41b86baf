<!-- Without a configuration Logback writes every debug line to stdout, where the peers answer their commands. -->
<configuration>
  <appender name="stderr" class="ch.qos.logback.core.ConsoleAppender">
    <target>System.err</target>
    <encoder><pattern>%d [%thread] %level %logger{0} - %msg%n</pattern></encoder>
  </appender>
  <root level="${org.slf4j.simpleLogger.defaultLogLevel:-info}"><appender-ref ref="stderr"/></root>
</configuration>
