# The commit whose programs and queues must keep working.
RELEASE=3551b94

# Runs a command under a heading, with the seconds that the script has taken so far.
step() {
    echo "--- ${SECONDS}s: $*"
    "$@"
}
