# Explains each change to a supplier's prices or terms, and ignores other changes. The model is asked only when the
# page has changed.
key: price-changes
title: Price changes
cron: 0 8 * * *
target: watch-url
prompt: Only if the prices, limits or terms changed, say how, and whether it is better or worse for a team of five.
input:
  url: https://example.com/pricing
policy:
  daily_tokens: 20000
  pause_after_failures: 5
