package process

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Moment is a point in time, and in the order of pids. The zero value is long ago.
type Moment struct {
	time time.Time
	pid  int
}

// Now returns this moment.
func Now() Moment { return Moment{time.Now(), newestPID()} }

// newestPID returns 0 if the kernel does not tell.
func newestPID() int {
	fd, err := unix.Open("/proc/loadavg", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	if !kernelTells(fd) {
		return 0
	}
	var buffer [128]byte
	n, _ := unix.Read(fd, buffer[:])
	load := bytes.TrimSpace(buffer[:max(n, 0)])
	pid, _ := strconv.Atoi(string(load[bytes.LastIndexByte(load, ' ')+1:]))
	return pid
}

// kernelTells reports whether a file is the kernel's own. In some containers a daemon
// makes it up, seconds late.
func kernelTells(fd int) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) == nil && fs.Type == unix.PROC_SUPER_MAGIC
}

// spans reports whether all processes that were started between two moments have
// pids between theirs, and are few. Pids cannot go all the way round in so little time.
func (from Moment) spans(to Moment) bool {
	const maxAge, maxPIDs = 250 * time.Millisecond, 1024
	return from.pid > 0 && to.time.Sub(from.time) <= maxAge && to.pid >= from.pid && to.pid <= from.pid+maxPIDs
}

// Processes returns the marked processes in order, zombies included, and the moment that
// they are of. It takes those of an earlier moment, which spare it the listing of /proc
// if that was a short while ago.
func (m Mark) Processes(earlier []int, checked Moment) ([]int, Moment) {
	self, now := os.Getpid(), Now()
	pids := slices.Clone(earlier)
	if !checked.spans(now) {
		pids, checked = allProcesses(), now
	}
	pids = slices.DeleteFunc(pids, func(pid int) bool { return pid == self || !m.isOn(pid) })
	now = Now()
	// A process may have forked and ended before we came to it.
	const maxPasses = 8
	for pass := 0; pass < maxPasses && checked.spans(now) && checked.pid < now.pid; pass++ {
		for pid := checked.pid + 1; pid <= now.pid; pid++ {
			if pid != self && m.isOn(pid) && unix.Tgkill(pid, pid, 0) == nil { // not a thread
				pids = append(pids, pid)
			}
		}
		checked, now = now, Now()
	}
	slices.Sort(pids)
	return slices.Compact(pids), checked
}

// InGroup returns the processes of a process group.
func InGroup(group int) []int {
	if unix.Kill(-group, 0) != nil {
		return nil
	}
	return slices.DeleteFunc(allProcesses(), func(pid int) bool {
		found, err := unix.Getpgid(pid)
		return err != nil || found != group
	})
}

func allProcesses() (pids []int) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	for _, name := range names {
		if name[0] > '9' {
			continue
		}
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// AwaitExit reports whether a process, which need not be our child, has ended
// before cancel was closed.
func AwaitExit(pid int, cancel <-chan struct{}) bool {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil { // it has ended, we are out of descriptors, or Linux is older than 5.3
		for !errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
			select {
			case <-cancel:
				return false
			case <-time.After(250 * time.Millisecond):
			}
		}
		return true
	}
	file, ended := Pollable(fd), make(chan struct{})
	defer file.Close()
	if Polled(fd, unix.POLLIN) != 0 {
		return true
	}
	go func() {
		raw, _ := file.SyscallConn()
		if raw.Read(func(fd uintptr) bool { return Polled(int(fd), unix.POLLIN) != 0 }) == nil {
			close(ended)
		}
	}()
	select {
	case <-cancel:
		return false
	case <-ended:
		return true
	}
}

// Polled returns the events that a descriptor has now: those asked for, and errors.
func Polled(fd int, events int16) int16 {
	fds := []unix.PollFd{{Fd: int32(fd), Events: events}}
	for {
		if _, err := unix.Poll(fds, 0); !errors.Is(err, unix.EINTR) {
			return fds[0].Revents
		}
	}
}
