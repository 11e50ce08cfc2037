# Temporal's dynamic configuration. Without this, a timer fires up to a second late.
history.timerProcessorMaxTimeShift:
  - value: 20ms
# With timers that exact, a busy queue would be taken for stuck, and its timers demoted.
history.queueReaderStuckCriticalAttempts:
  - value: 1000000
