<?xml version="1.0" encoding="UTF-8"?>
<Configuration status="warn">
  <Appenders>
    <Kafka name="kafka" topic="logs" ignoreExceptions="false">
      <PatternLayout charset="UTF-8" pattern="%level %logger %message%notEmpty{: %throwable{short.message}}"/>
      <Property name="bootstrap.servers">${sys:brokers}</Property>
    </Kafka>
  </Appenders>
  <Loggers>
    <Root level="info">
      <AppenderRef ref="kafka"/>
    </Root>
  </Loggers>
</Configuration>
