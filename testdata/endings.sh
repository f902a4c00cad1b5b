# Every way to end, on the three slots of the hosts in $1.
run() { gompiexec -host "$1" "${@:2}"; }
hosts=$1
ends() { exits "$1" gompiexec -host "$hosts" "${@:3}" >out 2>err && has "$2" err; }
# launch starts a job in the background. Job control keeps its SIGINT from being ignored.
launch() {
	rm -f up.* got.* stray.* dir.*
	set -m
	gompiexec -host "$hosts" "$@" 2>err &
	job=$!
	set +m
	await started up 3
}

ends 3 '^gompiexec: rank 2 on \S+ \(rank\) exited with status 3$' rank on 2 exit 3 hang
same "$(wc -l <err)" 1
ends 139 'rank 1 on \S+ \(sh\) was killed by SIGSEGV' sh -c 'ulimit -c 0; test $PMI_RANK = 1 && printf "last words" && kill -SEGV $$; sleep 1000'
same "$(<out)" "last words"
ends 7 'called MPI_Abort with code 7' rank init on 1 abort 7 finalize
ends 1 'called MPI_Abort with code 256' rank init on 0 abort 256 hang
ends 127 './nothing.* was not found' ./nothing
touch plain; ends 126 'cannot be executed: permission denied' ./plain
printf '#!/no/such/shell\n' >script; chmod +x script; ends 127 interpreter ./script
ends 124 'timed out' --timeout 0.5 sh -c 'trap "" TERM; sleep 1000'
ends 1 'rank 1 .* without calling MPI_Finalize' rank init on 1 exit 0 hang
ends 1 'rank 2 .* without joining the fence' rank on 2 exit 0 on 1 hang init fence

# The others run on after a rank that had finalized, or if we keep going. The first status stays.
rm -f up.*
ends 4 'rank 0 .* status 4' rank init fence finalize on 0 touch up on 0 exit 4 await up.0 burn 300 say alive on 1 exit 5
same "$(xargs <out)" "alive alive"
ends 4 'rank 0 .* status 4' --keep-going rank init on 0 exit 4 fence say alive finalize
same "$(xargs <out)" "alive alive"

# Signals reach every rank, which has time to save its work.
cat >catch <<'END'
for name in USR1 USR2; do trap "touch got.$name.$PMI_RANK" $name; done
for name in TERM INT HUP; do trap "sleep 0.$PMI_RANK; touch got.$name.$PMI_RANK; exit 0" $name; done
touch up.$PMI_RANK
while :; do sleep 0.05; done 2>/dev/null
END
for name in TERM INT HUP; do
	launch bash catch
	for user in USR1 USR2; do kill -$user $job; await started got.$user 3; done
	kill -$name $job
	exits $((128 + $(kill -l $name))) wait $job
	started got.$name 3
done
launch --grace 0.2 sh -c 'trap "" TERM; touch up.$PMI_RANK; sleep 1000'
kill $job; exits 143 wait $job

rm -f up.*
nohup gompiexec -host "$hosts" rank touch up await go say survived >out 2>&1 &
await started up 3
kill -HUP $!; touch go; wait $!
same "$(grep -c survived out)" 3

# Nothing is left, however hard a descendant tries, and whoever is killed.
cat >hide <<'END'
(env -i setsid sh -c 'echo $$ >$0.new; mv $0.new $1; exec sleep 1000' ".stray$PMI_RANK" "stray.$PMI_RANK" &)
echo "$PALS_SPOOL_DIR" >dir.$PMI_RANK
exec rank await stray.$PMI_RANK touch up "$@"
END
clean() { gone $(cat up.* stray.*) && not test -e "$(<dir.0)"; }
rm -f up.*; run "$hosts" sh hide; clean
launch sh hide hang; kill -KILL $job; exits 137 wait $job; await clean
launch sh hide hang; kill -KILL -- -$job; exits 137 wait $job; await clean
if [[ $hosts != localhost* ]]; then
	launch sh hide hang; kill -KILL "$(parent "$(<up.2)")"; exits 255 wait $job; clean
	has 'node2: the connection was lost, or the agent was killed' err
fi

# A process that was our child before we were gompiexec is not the job's.
bash -c 'sleep 1000 >/dev/null 2>&1 & echo $! >bystander; exec gompiexec sh -c "sleep 1000 &"'
kill "$(<bystander)"
