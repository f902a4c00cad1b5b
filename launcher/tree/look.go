package tree

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// id names a process, even after its pid has been used again.
type id struct {
	pid     int
	started uint64 // in ticks since boot
}

// member is one look at one process.
type member struct {
	id
	name           string
	parent         *member // nil unless that is a member too
	group, session int
	owner          *Rank
	first          bool // of its rank

	proc     procfs.Proc
	threads  int
	busy     bool // it runs, or waits for a CPU or a disk
	mayWrite bool // it may be waiting to write to one of our streams
	ownTicks uint
	work     work // in all its life, with the children that it has reaped

	files
	roles
}

// work is what a process has done.
type work struct{ ticks, read, written uint64 }

// ticksPerSecond is USER_HZ, on every architecture that we run on.
const ticksPerSecond = 100

// look returns the job's processes with their roles, parents first. Where there are
// only first processes, it knows no more of them than their ranks.
func (t *Tree) look() []*member {
	pids := t.list()
	if slices.ContainsFunc(pids, func(pid int) bool {
		return t.ranks[pid] == nil || t.ranks[pid].exited || t.ranks[pid].failure == Disconnected
	}) {
		return t.inspect(t.census(pids))
	}
	members := make([]*member, len(pids))
	for i, pid := range pids {
		members[i] = &member{pid: pid, owner: t.ranks[pid], first: true}
		members[i].group, _ = unix.Getpgid(pid)
	}
	return members
}

// list returns the marked processes, and the first processes that have shed the mark.
func (t *Tree) list() []int {
	var pids []int
	pids, t.listedAt = t.Mark.Processes(t.listed, t.listedAt)
	for pid, r := range t.ranks {
		if !r.exited {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	t.listed = slices.Compact(pids)
	return t.listed
}

// census returns the processes that are alive, with their owners, parents first.
func (t *Tree) census(pids []int) []*member {
	members := describe(pids)
	owners := make(map[id]*Rank, len(members))
	for _, m := range members {
		m.owner = t.ownerOf(m)
		m.first, owners[m.id] = m.pid == m.owner.PID && !m.owner.exited, m.owner
	}
	t.owners = owners
	return members
}

// ownerOf finds a process's rank: by descent, else by process group, else by the
// variables that it inherited.
func (t *Tree) ownerOf(m *member) *Rank {
	if r := t.ranks[m.pid]; r != nil && !r.exited {
		return r
	}
	if m.parent != nil {
		return m.parent.owner
	}
	if r := cmp.Or(t.owners[m.id], t.ranks[m.group]); r != nil {
		return r
	}
	environment, _ := m.proc.Environ()
	slices.Sort(environment)
	lacks := func(variable string) bool {
		_, found := slices.BinarySearch(environment, variable)
		return !found
	}
	for _, r := range t.ranks {
		if !slices.ContainsFunc(r.Variables, lacks) {
			return r
		}
	}
	return t.strays
}

// describe leaves out zombies, and puts parents first.
func describe(pids []int) (members []*member) {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	byPID, parents := map[int]*member{}, map[int]int{}
	for _, pid := range pids {
		proc, err := fs.Proc(pid)
		if err != nil {
			continue
		}
		stat, err := proc.Stat()
		if err != nil || stat.State == "X" || stat.State == "Z" && stat.NumThreads <= 1 {
			continue
		}
		parents[pid], byPID[pid] = stat.PPID, &member{
			id: id{pid, stat.Starttime}, name: stat.Comm, group: stat.PGRP, session: stat.Session, proc: proc, threads: stat.NumThreads,
			busy: isBusy(stat), ownTicks: stat.UTime + stat.STime, work: work{ticks: uint64(stat.UTime+stat.STime) + uint64(stat.CUTime+stat.CSTime)},
		}
	}
	placed := map[int]bool{}
	var place func(pid int) *member
	place = func(pid int) *member {
		m := byPID[pid]
		if m != nil && !placed[pid] {
			placed[pid] = true
			m.parent = place(parents[pid])
			members = append(members, m)
		}
		return m
	}
	for _, pid := range pids {
		place(pid)
	}
	return members
}

func isBusy(stat procfs.ProcStat) bool { return stat.State == "R" || stat.State == "D" }

// measure adds what the first line about a process does not tell.
func (m *member) measure() {
	if io, err := m.proc.IO(); err == nil {
		m.work.read, m.work.written = io.RChar, io.WChar
	}
	if m.hasOurs {
		waitsIn, _ := m.proc.Wchan()
		m.mayWrite = !slices.ContainsFunc([]string{"nanosleep", "do_wait", "pipe_read"}, func(call string) bool { return strings.Contains(waitsIn, call) })
	}
	if m.threads > 1 && !m.busy {
		threads, _ := procfs.AllThreads(m.pid)
		m.busy = slices.ContainsFunc(threads, func(thread procfs.Proc) bool {
			stat, err := thread.Stat()
			return err == nil && isBusy(stat)
		})
	}
}

func (m *member) path(name string) string { return "/proc/" + strconv.Itoa(m.pid) + "/" + name }

// sleepsFor returns the time of a sleep command, and 0 for any other process.
func (m *member) sleepsFor() time.Duration {
	if m.name != "sleep" {
		return 0
	}
	args, _ := m.proc.CmdLine()
	if len(args) != 2 {
		return 0
	}
	if strings.HasPrefix(args[1], "inf") || strings.HasSuffix(args[1], "d") {
		return math.MaxInt64
	}
	length, err := time.ParseDuration(args[1])
	if err != nil {
		length, _ = time.ParseDuration(args[1] + "s")
	}
	return length
}

func (m *member) String() string { return m.name + " (pid " + strconv.Itoa(m.pid) + ")" }

// those returns the members that pass a test.
func those(members []*member, test func(*member) bool) (passed []*member) {
	for _, m := range members {
		if test(m) {
			passed = append(passed, m)
		}
	}
	return passed
}
