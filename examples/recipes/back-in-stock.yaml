# Tells you when a product can be bought again, and when it sells out. Needs no model.
key: back-in-stock
title: Back in stock
cron: "*/15 7-22 * * *"
target: watch-url
input:
  url: https://example.com/product
  contains: Add to cart
policy:
  timeout: 5m
  pause_after_failures: 10  # the page has probably moved
