# Runs a command under a heading, with the seconds that the script has taken so far.
step() {
    echo "--- ${SECONDS}s: $*"
    "$@"
}
