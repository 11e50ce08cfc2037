# Lets bubblewrap start, at the cost of some of Docker's own confinement. See docs/docker.md.
x-sandbox: &sandbox
  security_opt:
    - seccomp=unconfined
    - apparmor=unconfined
    - systempaths=unconfined

services:
  # Workers run the commands. The API tries the sandbox too, to tell people whether there is a shell.
  api: *sandbox
  worker: *sandbox
