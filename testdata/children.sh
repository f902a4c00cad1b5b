# What ranks leave behind, on the two slots of the hosts in $1. Further arguments are options.
options=(-host "$@")
run() { gompiexec "${options[@]}" "$@"; }
silent() { "$@" 2>err && same "$(<err)" ""; }

# Filters run to their end, whether or not they hold our pipes, and whatever the grace.
same "$(silent run -n 1 --grace 0 bash -c 'seq 3000000 > >(sort -n)' | cksum)" "$(seq 3000000 | cksum)"
silent run bash -c 'exec 2>err$PMI_RANK; exec > >(gzip >o$PMI_RANK.gz); seq 300000'
same "$(zcat o0.gz o1.gz | wc -l)" 600000
silent run --grace 0 bash -c 'mkfifo f$PMI_RANK; (sleep 1; cat) <f$PMI_RANK | gzip >o$PMI_RANK.gz & seq 100 >f$PMI_RANK'
same "$(zcat o0.gz o1.gz | wc -l)" 200
# So do those whose input an idle child keeps open.
silent within 10 run bash -c 'exec > >(sort -n | gzip >o$PMI_RANK.gz); sleep 1000 & seq 500000'
same "$(zcat o0.gz o1.gz | wc -l)" 1000000

# A child at work has the grace, and is named if that is not enough.
same "$(silent run sh -c '(sleep 0.3; rank burn 700 say finished) &' | xargs)" "finished finished"
silent run -n 1 sh -c 'for i in $(seq 12); do head -c 1000000 /dev/zero; sleep 0.1; done >copy &'
same "$(wc -c <copy)" 12000000
run --grace 1 sh -c 'test $PMI_RANK = 0 || { rank touch busy burn 1000000 & sleep 1000 & }' 2>err
has "^gompiexec: killed while still at work: rank \(pid $(<busy.1)\) of rank 1 on \S+ \(sh\)$" err
same "$(wc -l <err)" 1
exits 124 within 10 run -n 1 --timeout 1.5 sh -c 'rank burn 1000000 &' 2>err; has 'still at work: rank' err

# Idle children get TERM, then KILL.
cat >idle <<'END'
sleep 1000 &
while :; do date >>monitor; sleep 0.2; done &
tail -f /dev/null | grep x &
sleep 1000 | sleep 1000 &
echo unread | sleep 1000 &
true | { sleep infinity; :; } &
(trap 'touch termed.$PMI_RANK' TERM; rank touch stubborn; while :; do sleep 0.1; done) 2>/dev/null &
rank await stubborn.$PMI_RANK
END
silent within 10 run sh idle
started termed 2

# A failing rank's text comes before our line, and the other rank is killed at once.
rm -f up.*
gompiexec "${options[@]}" -n 1 bash -c 'exec 2> >(rank await checked; sleep 1.3; cat >&2); echo FATAL >&2; rank await up.1; exit 3' \
	: -n 1 bash -c 'exec > >(gzip >victim.gz); seq 1000; rank touch up hang' 2>err &
await started up 1; await gone "$(<up.1)"; touch checked; exits 3 wait $!
same "$(cut -c-17 err | xargs)" "FATAL gompiexec: rank 0"
same "$(zcat victim.gz | wc -l)" 1000
exits 3 run --keep-going bash -c 'exec 2> >(sleep 1.3; cat >&2); echo FATAL >&2; exit 3' 2>err
same "$(awk '/^gompiexec/ && ++ours > theirs { exit 1 } /FATAL/ { theirs++ } END { print ours }' err)" 2
exits 7 run bash -c 'test $PMI_RANK = 1 || exec 2> >(sleep 1.3; cat >&2); rank on 0 say FATAL on 0 abort 7 hang >&2' 2>err
same "$(cut -c-17 err | xargs)" "FATAL gompiexec: rank 0"
# A program that is fed through a pipe is no filter.
rm -f up.*
exits 3 within 10 run bash -c 'test $PMI_RANK = 1 || exec rank await up.1 exit 3; yes | rank touch up burn 1000000' 2>err

# A program that does not finalize fails the job at once. Its script may clean up, and give the status.
exits 1 within 10 run sh -c 'rank init on 1 exit 9 hang; rank init fence finalize; touch went-on' 2>err
has 'rank 1 .* ran a program that exited without calling MPI_Finalize' err; not test -e went-on
exits 1 within 10 run sh -c 'rank init on 1 exit 9 hang; sleep 1000' 2>err
exits 9 run sh -c 'rank init on 1 exit 9 hang; status=$?; rank burn 300 say cleaned; exit $status' >out 2>err
same "$(<out)" cleaned; has 'rank 1 .* exited with status 9' err
exits 1 run --keep-going sh -c 'rank init on 1 exit 9 fence finalize say survived; rank await survivor.0 & rank touch survivor; wait' >out 2>err
same "$(<out)" survived
silent run sh -c 'rank init fence finalize; rank init fence finalize'

# A daemon goes, however its limit on file locks is set, unless it opts out.
daemon() { rm -f daemon.*; run -n 1 bash -c "$1; env -i PMI_RANK=0 setsid $(command -v rank) touch daemon hang >/dev/null 2>&1 & rank await daemon.0"; }
daemon 'ulimit -x 1000'; gone "$(<daemon.0)"
daemon 'ulimit -x unlimited'; kill "$(<daemon.0)"
