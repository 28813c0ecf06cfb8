<?xml version="1.0" encoding="UTF-8"?>
<!-- Logging for all of Storm's processes; Storm looks for it under this name. Each writes one file
     straight into the container's log folder, where `triply logs` and `yarn logs` find it. -->
<Configuration shutdownHook="disable">
  <Appenders>
    <RollingFile name="file" fileName="${sys:storm.log.dir}/${sys:daemon.name}.log"
                 filePattern="${sys:storm.log.dir}/${sys:daemon.name}.log.%i">
      <PatternLayout pattern="%d{ISO8601} %p [%t] %c{1.}: %m%n"/>
      <SizeBasedTriggeringPolicy size="100 MB"/>
      <DefaultRolloverStrategy max="4"/>
    </RollingFile>
  </Appenders>
  <Loggers>
    <!-- It would log a line for every heartbeat. -->
    <Logger name="org.apache.storm.logging.ThriftAccessLogger" level="warn"/>
    <Root level="info">
      <AppenderRef ref="file"/>
    </Root>
  </Loggers>
</Configuration>
