# Input and output, on the four slots of the hosts in $1.
run() { gompiexec -host "$hosts" "$@"; }
hosts=$1
head -c 5000000 /dev/urandom >data

# stdin is exact with a slow reader, and other ranks see its end.
slowly='sleep 0.2; dd bs=999 status=none | cksum'
same "$(cat data | run -l sh -c "$slowly" | sort | xargs)" "[0] $(cksum <data) [1] 4294967295 0 [2] 4294967295 0 [3] 4294967295 0"
same "$(run --stdin all sh -c "$slowly" <data | uniq -c | xargs)" "4 $(cksum <data)"
same "$(echo text | run --stdin 3 -l cat)" "[3] text"
same "$(echo text | run --stdin none cat)" ""
same "$(run --stdin all sh -c 'test $PMI_RANK != 2 || wc -c' <data)" 5000000

# Ranks take only the input that they read, from a pipe or a file.
loop() { while read -r n; do run "${@:1}" echo "$n" | uniq; done | xargs; }
seq 3 >three
same "$(seq 3 | loop), $(loop <three), $(loop --stdin all <three)" "1 2 3, 1 2 3, 1 2 3"
same "$(seq 4 | while read -r n; do run -n 1 sh -c 'read m; echo $0$m' "$n"; done | xargs)" "12 34"
same "$({ run true; cksum; } <data), $(cat data | { run true; cksum; })" "$(cksum <data), $(cksum <data)"
same "$(run -n 1 bash -c 'exec 3<&0; cksum <&3 &' <data)" "$(cksum <data)"
same "$(seq 3 | run --stdin all sh -c 'test $PMI_RANK = 0 || rank await read.0; cat; rank touch read' | wc -l)" 12

# Output is exact, and lines do not mix: short, long, or slow to end.
run -n 1 cat data | cmp - data
run sh -c 'test $PMI_RANK != 3 || cat data' | cmp - data
same "$(run rank lines 50000 77 | rank check-lines 50000 77)" "4 ranks"
same "$(run rank lines 6 1000000 | rank check-lines 6 1000000)" "4 ranks"
same "$(run sh -c 'rank lines 9000 500 >&$((PMI_RANK % 2 + 1))' 2>&1 | rank check-lines 9000 500)" "4 ranks"
same "$(run -l sh -c 'printf a$PMI_RANK; sleep 0.6; echo b' | sort | xargs)" "[0] a0b [1] a1b [2] a2b [3] a3b"
same "$(run sh -c 'if test $PMI_RANK = 0; then printf a; sleep 1; echo b; else sleep 0.4; seq 1000000; fi' | grep -c -x ab)" 1
same "$(run -l printf x | sort | xargs)" "[0] x [1] x [2] x [3] x"
run sh -c 'test $PMI_RANK != 1 || printf "prompt: "; rank await answered' >out &
await grep -q prompt out; touch answered; wait $!
same "$(run -n 1 sh -c '(sleep 0.1; echo late) &')" late

# A progress bar or a prompt holds up no other rank, which here writes more than we would keep.
for bar in '\rstep' . ; do
	rm -f written.*
	within 4 run -n 2 sh -c 'if test $PMI_RANK = 1; then sleep 0.4; head -c 80000000 /dev/zero | tr "\0" "\n"; rank touch written
		else until test -e written.1; do printf "$0"; sleep 0.1; done; fi' "$bar" >out
	same "$(wc -l <out)" 80000000
done

# --timeout is over with the ranks, and drops nothing that a reader is still taking.
same "$({ run -n 1 --timeout 1.5 seq 200000; echo "status $?" >status; } | (sleep 5; wc -l)) $(<status)" "200000 status 0"
same "$({ run -n 1 --timeout 1.5 sh -c 'seq 50000; sleep 100' 2>err || true; } |
	(for _ in {1..60}; do read -r _; sleep 0.1; done; wc -l))" 49940
same "$(grep ^gompiexec err)" "gompiexec: the job timed out after 1.5s"

# A slow reader slows the ranks, while signals and failures get through.
mkfifo pipe
stall() {
	rm -f up.* go; exec 5<>pipe
	gompiexec -host "$hosts" --grace 1 sh -c "$1 & rank touch up await go on 1 exit 3 hang" >pipe 2>err 5>&- &
	job=$!; await started up 4; sleep 1
}
stall 'cat /dev/zero'
for pid in $job "$(parent "$(parent "$(<up.3)")")"; do (($(peak_kib "$pid") < 64 * 1024)); done
kill $job; exits 143 within 15 wait $job; has 'output was dropped' err
stall yes
touch go
await gone $(cat up.*); await grep -q 'rank 1 .* status 3' err
cat <&5 >/dev/null & reader=$!
exits 3 wait $job; kill $reader

exits 1 run echo text >/dev/full 2>err; has 'cannot write to stdout: no space left' err
exits 141 eval 'run yes | head -n 1 >/dev/null'

both='echo out; echo err >&2'
same "$(run -n 1 --tag-output sh -c "$both" 2>&1 | sort | xargs)" "[1,0]<stderr>:err [1,0]<stdout>:out"
same "$(run -output-from 1,3 -prepend-pattern '%r%% ' echo x | sort | xargs)" "1% x 3% x"
same "$(run -n 1 --merge-stderr-to-stdout sh -c "$both" | xargs)" "out err"
run -n 1 --timestamp-output -l echo x >out; has '^20..-..-..T..:..:..\....\S+ \[0\] x$' out
echo old >o.2
same "$(run -outfile-pattern 'o.%r' -errfile-pattern errors sh -c "$both" 2>&1)" ""
same "$(cat o.2 errors | xargs)" "out err err err err"
same "$(run --output-filename 'd%r' sh -c "$both" 2>/dev/null | wc -l) $(cat d%r/1/rank.3/std{out,err} | xargs)" "4 out err"
exits 1 run -outfile /dev/null/x touch ran; not test -e ran
same "$(gompiexec -n 300 -outfile-pattern 'many/%r' echo x && cat many/* | wc -l)" 300
