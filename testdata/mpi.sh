# Checks the program $1 of testdata/mpi/check.c on the four slots in $2, and then the features that follow.
program=$(command -v "$1") hosts=$2
run() { gompiexec -host "$hosts" "$@" | sed '/UCX  WARN/d'; }

run -n 1 "$program" : -n 3 "$program" >out
if [[ $hosts == localhost* ]]; then
	has '^rank 3 of 4 app 1 on \S+ with 4$' out
else
	same "$(xargs <out)" "rank 0 of 4 app 0 on node1 with 2 rank 1 of 4 app 1 on node1 with 2 rank 2 of 4 app 1 on node2 with 2 rank 3 of 4 app 1 on node2 with 2"
fi
exits 7 run "$program" abort 2>err; has 'rank 3 .* called MPI_Abort with code 7' err
exits 1 run -n 2 "$program" leave 2>err; has 'rank 1 .* without calling MPI_Finalize' err

gompiexec -host "$hosts" "$program" deadlock >out 2>err &
folded() { gompiexec --stat $! --stacks --samples 1 >tree && [[ $(grep -o 'MPI_.*' tree | xargs) == 'MPI_Recv MPI_Barrier' ]]; }
await folded || { cat tree; false; }
kill $!; exits 143 wait $!

# Printed lines outlive a crash.
exits 137 gompiexec -host "$hosts" -n 2 "$program" print >out 2>err
same "$(grep -E '^(before|after|rank)' out | sort | xargs)" "after MPI_Init after MPI_Init before MPI_Init before MPI_Init rank 0 rank 1"
# A program that does not finalize fails the job in the middle of a script.
exits 1 run -n 2 sh -c '"$0" leave; "$0"' "$program" 2>err; has 'rank 1 .* ran a program that exited without calling MPI_Finalize' err
# It can still finalize in its grace, when its wrapper has gone.
gompiexec -host "$hosts" -n 2 bash -c '"$0" checkpoint | tee log.$PMI_RANK; true' "$program" >out 2>err &
await eval '(($(grep -c running out) == 2))'
kill $!; exits 143 wait $!
same "$(grep -c saved out) $(grep -c saved log.1)" "2 1"

for feature in "${@:3}"; do
	case $feature in
	names | connect) same "$(run "$program" "$feature")" "found by 2" ;;
	group) same "$(run "$program" group)" "group sum 6" ;;
	spawn)
		run -n 1 "$program" spawn >out
		same "$(<out)" "parent 0 on node1, universe 4
child 0 of 3 app 0 (a b) on node1 in $PWD
child 1 of 3 app 1 (x=y) on node2 in $PWD
child 2 of 3 app 1 (x=y) on node2 in $PWD"
		run -n 1 -usize 9 "$program" spawn host node3 wdir / >out
		has 'universe 9$' out; has '^child 2 .* on node3 in /$' out
		if [[ $1 == openmpi5 ]]; then key=PMIX_MAPBY; else key=map_by; fi
		gompiexec -host node1:2,node2:2,node3:2 -n 1 "$program" spawn $key ppr:1:node >out
		same "$(awk '/^child/ { print $(NF - 2) }' out | xargs)" "node1 node2 node3"
		;;
	stall) # rank 0 has made shared memory, and waits for a rank that never comes
		gompiexec -host node1:2 -n 1 "$program" : -n 1 rank init hang &
		segments() { cluster on 1 find /dev/shm -name 'Intel_MPI_*' -o -name 'mpich_shar_tmp*' | grep -q .; }
		await segments
		kill -TERM $!; exits 143 wait $!
		not segments
		;;
	kill) # the harness then looks for shared memory that was left
		gompiexec -host "$hosts" "$program" hang >out &
		await grep -q '^rank 3' out
		kill -KILL $!; exits 137 wait $!
		;;
	esac
done
