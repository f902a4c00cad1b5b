package process

import (
	"bytes"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Mark tells a job's processes from all others. It is a random value of the
// soft limit on file locks, which Linux has not enforced since 2.4. Unlike a
// session, a parent or a variable, a limit is inherited through setsid, a double
// fork and env -i, and can be read after the agent has been killed.
type Mark uint64

// NewMark returns a fresh mark.
func NewMark() Mark { return Mark(1<<61 | rand.Uint64()>>3) }

// Valid reports whether NewMark could have made the mark. Sweeping any other
// value, such as "unlimited", would kill all of the user's processes.
func (m Mark) Valid() bool { return m>>61 == 1 }

// marking guards the limit, which belongs to the whole process.
var marking sync.Mutex

// Apply calls run with a function that starts marked processes. The zero mark
// takes away any that we inherited: the helpers of a nested launch must outlive
// the outer job's sweep, to clean up the inner one.
func (m Mark) Apply(run func(StartFunc) error) error {
	marking.Lock()
	defer marking.Unlock()
	var own unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_LOCKS, &own) == nil {
		limit := unix.Rlimit{Cur: uint64(m), Max: own.Max}
		if m == 0 {
			limit.Cur = own.Max
		}
		// This fails only under a finite hard limit. Ranks are then still killed
		// by process group.
		if limit != own && unix.Setrlimit(unix.RLIMIT_LOCKS, &limit) == nil {
			defer func() { _ = unix.Setrlimit(unix.RLIMIT_LOCKS, &own) }()
		}
	}
	return run(start)
}

// Processes returns the marked processes, zombies included.
func (m Mark) Processes() (pids []int) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	self := os.Getpid()
	for _, name := range names {
		if name[0] > '9' {
			continue
		}
		if pid, err := strconv.Atoi(name); err == nil && pid != self && m.isOn(pid) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (m Mark) isOn(pid int) bool {
	var limit unix.Rlimit
	return unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil && limit.Cur == uint64(m)
}

// Moment is a point in time, and in the order of pids.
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
	var buffer [128]byte
	n, _ := unix.Read(fd, buffer[:])
	load := bytes.TrimSpace(buffer[:max(n, 0)])
	pid, _ := strconv.Atoi(string(load[bytes.LastIndexByte(load, ' ')+1:]))
	return pid
}

// SurelyGone spares a short job the listing of /proc. All its processes have pids
// from the newest when it began to the newest now, which cannot have gone all the
// way round in so little time. False proves nothing.
func (m Mark) SurelyGone(began Moment) bool {
	const maxAge, maxPIDs = 250 * time.Millisecond, 1024
	if time.Since(began.time) > maxAge || began.pid == 0 {
		return false
	}
	for checked := began.pid; ; {
		newest := newestPID()
		if newest <= began.pid || newest > began.pid+maxPIDs {
			return false
		}
		if newest == checked { // else one that we missed may have forked meanwhile
			return true
		}
		for checked < newest {
			if checked++; m.isOn(checked) {
				return false
			}
		}
	}
}

// Sweep kills the marked processes until none is left. It gives up on those
// that the kernel does not end in time, such as one stuck on a dead file server.
func (m Mark) Sweep(patience time.Duration) {
	killed := map[int]bool{}
	pause := 200 * time.Microsecond
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); pause = min(2*pause, 50*time.Millisecond) {
		alive := false
		for _, pid := range m.Processes() {
			// One seen for the first time may have forked since the listing.
			if unix.Kill(pid, unix.SIGKILL) == nil && (!killed[pid] || !isZombie(pid)) {
				alive, killed[pid] = true, true
			}
		}
		if !alive {
			return
		}
		time.Sleep(pause)
	}
}

func isZombie(pid int) bool {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	return bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" Z"))
}
