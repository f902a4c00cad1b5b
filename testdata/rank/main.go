// Rank is a program for gompiexec to run, in the demo and the tests. It speaks
// PMI-1 itself, so it needs no MPI library. Its arguments are steps to take in
// order, and "on N" limits the next step to rank N.
package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

var (
	rank, size = variable("PMI_RANK"), variable("PMI_SIZE")
	socket     = os.NewFile(uintptr(variable("PMI_FD")), "pmi")
	replies    = bufio.NewReader(socket)
	held       []byte
)

func variable(name string) int { return number(cmp.Or(os.Getenv(name), "-1")) }

func number(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		log.Fatalf("%q is not a number", text)
	}
	return n
}

func send(request string) string {
	fmt.Fprintln(socket, request)
	reply, err := replies.ReadString('\n')
	if err != nil {
		log.Fatalf("no reply to %.40q: %v", request, err)
	}
	return strings.TrimSuffix(reply, "\n")
}

// ask returns the value of the reply's last field.
func ask(format string, args ...any) string {
	reply := send("cmd=" + fmt.Sprintf(format, args...))
	if !strings.Contains(reply, " rc=0") {
		log.Fatalf("rank %d: %s", rank, reply)
	}
	return reply[strings.LastIndexByte(reply, '=')+1:]
}

func ring() {
	ask("init pmi_version=1 pmi_subversion=1")
	store := ask("get_my_kvsname")
	host, _ := os.Hostname()
	ask("put kvsname=%s key=host-%d value=%s", store, rank, host)
	ask("barrier_in")
	left := (rank + size - 1) % size
	fmt.Printf("rank %d of %d on %s heard from rank %d on %s\n", rank, size, host, left, ask("get kvsname=%s key=host-%d", store, left))
	ask("finalize")
}

func spawn(count int, host string, args []string) {
	request := fmt.Sprintf("mcmd=spawn\nnprocs=%d\nexecname=%s\ntotspawns=1\nspawnssofar=1\n", count, args[0])
	for i, arg := range args[1:] {
		request += fmt.Sprintf("arg%d=%s\n", i+1, arg)
	}
	if file, found := strings.CutPrefix(host, "hostfile="); found {
		request += "info_key_0=hostfile\ninfo_val_0=" + file + "\n"
	} else if host != "-" {
		request += "info_key_0=host\ninfo_val_0=" + host + "\n"
	}
	if strings.Contains(send(request+"endcmd"), " rc=0") {
		fmt.Println("spawned")
	} else {
		fmt.Println("not spawned")
	}
}

// lines writes numbered lines of a width, in pieces that end anywhere.
func lines(count, width int) {
	out := bufio.NewWriterSize(os.Stdout, 3001)
	for i := range count {
		head := fmt.Sprintf("%d %d ", rank, i)
		fmt.Fprintf(out, "%s%s\n", head, strings.Repeat(string(rune('a'+rank%26)), width-len(head)-1))
	}
	out.Flush()
}

// checkLines reads what lines wrote, and fails unless each line is whole and in turn.
func checkLines(count, width int) {
	next := map[int]int{}
	in := bufio.NewScanner(os.Stdin)
	for in.Buffer(nil, 2*width+64); in.Scan(); {
		var from int
		_, _ = fmt.Sscan(in.Text(), &from)
		head := fmt.Sprintf("%d %d ", from, next[from])
		if in.Text() != head+strings.Repeat(string(rune('a'+from%26)), width-len(head)-1) {
			log.Fatalf("wanted %q, got %.60q", head, in.Text())
		}
		next[from]++
	}
	for from, got := range next {
		if got != count {
			log.Fatalf("%d lines of rank %d", got, from)
		}
	}
	fmt.Println(len(next), "ranks")
}

func burn(milliseconds int) {
	for {
		var used syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used)
		if used.Utime.Nano()+used.Stime.Nano() >= int64(milliseconds)*1e6 {
			return
		}
	}
}

func main() {
	log.SetFlags(0)
	args := os.Args[1:]
	take := func() string {
		word := args[0]
		args = args[1:]
		return word
	}
	for len(args) > 0 {
		mine := true
		if args[0] == "on" {
			take()
			mine = number(take()) == rank
		}
		if step := parse(take); mine {
			step()
		}
	}
}

func parse(take func() string) func() {
	switch name := take(); name {
	case "ring":
		return ring
	case "init":
		return func() { ask("init pmi_version=1 pmi_subversion=1") }
	case "fence":
		return func() { ask("barrier_in") }
	case "finalize":
		return func() { ask("finalize") }
	case "send": // any request; KVS stands for the store's name
		request := take()
		return func() { fmt.Println(send(strings.ReplaceAll(request, "KVS", ask("get_my_kvsname")))) }
	case "spawn": // COUNT HOST COMMAND; the host may be - or hostfile=FILE
		count, host, command := number(take()), take(), take()
		return func() { spawn(count, host, strings.Fields(command)) }
	case "quietly":
		step := parse(take)
		return func() {
			defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
			os.Stdout = nil
			step()
		}
	case "read": // all of stdin, which must have that size
		size := number(take())
		return func() {
			if n, err := io.Copy(io.Discard, os.Stdin); n != int64(size) {
				log.Fatalf("rank %d read %d bytes: %v", rank, n, err)
			}
		}
	case "times":
		count, step := number(take()), parse(take)
		return func() {
			for range count {
				step()
			}
		}
	case "abort": // as MPICH 5 does, go on without waiting
		code := take()
		return func() { fmt.Fprintln(socket, "cmd=abort exitcode="+code) }
	case "exit":
		code := number(take())
		return func() { os.Exit(code) }
	case "say":
		text := take()
		return func() { fmt.Println(text) }
	case "touch": // a file NAME.RANK that holds the pid
		path := take()
		return func() {
			draft := fmt.Sprint(".", path, rank)
			_ = os.WriteFile(draft, fmt.Appendln(nil, os.Getpid()), 0o644)
			_ = os.Rename(draft, fmt.Sprint(path, ".", rank))
		}
	case "await":
		path := take()
		return func() {
			for _, err := os.Stat(path); err != nil; _, err = os.Stat(path) {
				time.Sleep(10 * time.Millisecond)
			}
		}
	case "hang":
		return func() { time.Sleep(time.Hour) }
	case "lines":
		count, width := number(take()), number(take())
		return func() { lines(count, width) }
	case "check-lines":
		count, width := number(take()), number(take())
		return func() { checkLines(count, width) }
	case "burn":
		milliseconds := number(take())
		return func() { burn(milliseconds) }
	case "hold":
		mebibytes := number(take())
		return func() {
			held, _ = syscall.Mmap(-1, 0, mebibytes<<20, syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON|syscall.MAP_POPULATE)
		}
	case "free":
		return func() { _ = syscall.Munmap(held) }
	default:
		log.Fatalf("unknown step %q", name)
		return nil
	}
}
