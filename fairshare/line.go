package fairshare

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Each decision reads every job's file, so only the oldest few of a user's waiting jobs have one.
// The others stand in line. The file line.UID holds the number of the last ticket, and each job
// locks the byte of its own ticket for as long as it waits, and another until it is in the queue.

// Foremost is how many of a user's waiting jobs are in the queue.
const Foremost = 16

const (
	counterByte = 0
	counterSize = 20
	// outside is added to a ticket's number for its second byte.
	outside = 1 << 61
)

// ticket is a job's place among its user's. A nil one is at the front.
type ticket struct {
	file    *os.File
	number  int64
	inQueue bool
}

func (p *Pool) linePath(uid int) string { return p.path(fmt.Sprint("line.", uid)) }

// takeTicket returns nil if there is no line to be had, which costs only time.
func (p *Pool) takeTicket() *ticket {
	path := p.linePath(os.Getuid())
	file, owner, err := openOwned(path, unix.O_RDWR)
	if errors.Is(err, fs.ErrNotExist) {
		owner = os.Getuid()
		file, err = create(path, 0o644)
	}
	if err != nil {
		return nil
	}
	// On NFS, only a lock on the file itself makes its contents current.
	if owner == os.Getuid() && lockByte(file, unix.F_OFD_SETLK, unix.F_WRLCK, counterByte) == nil {
		t := &ticket{file: file, number: lastTicket(file) + 1}
		_, err = file.WriteAt(fmt.Appendf(nil, "%*d", counterSize, t.number), 0)
		if cmp.Or(err, t.lock(unix.F_OFD_SETLK, unix.F_WRLCK), lockByte(file, unix.F_OFD_SETLK, unix.F_UNLCK, counterByte)) == nil {
			return t
		}
	}
	file.Close()
	return nil
}

func lastTicket(line *os.File) int64 {
	text := make([]byte, counterSize)
	n, _ := line.ReadAt(text, 0)
	number, _ := strconv.ParseUint(strings.TrimSpace(string(text[:n])), 10, 60)
	return int64(number)
}

func (t *ticket) lock(command int, kind int16) error {
	if t == nil {
		return nil
	}
	err := lockByte(t.file, command, kind, t.number)
	if err != nil || t.inQueue {
		return err
	}
	return lockByte(t.file, command, kind, outside+t.number)
}

// handIn lets the next in line follow.
func (t *ticket) handIn() {
	if t != nil {
		t.inQueue = true
		_ = lockByte(t.file, unix.F_OFD_SETLK, unix.F_UNLCK, outside+t.number)
	}
}

func (t *ticket) giveUp() {
	if t != nil {
		t.file.Close()
	}
}

// ahead returns the byte that has to be unlocked before the job enters the queue, or 0.
func (t *ticket) ahead() int64 {
	if t == nil || t.inQueue {
		return 0
	}
	// The nearest is best, so that a job's start wakes only one other.
	nearest := func(first, last int64) int64 {
		return cmp.Or(heldTicket(t.file, max(first, last), last), heldTicket(t.file, first, last))
	}
	return cmp.Or(nearest(outside+1, outside+t.number-1), nearest(1, t.number-Foremost))
}

// heldTicket returns any in a range that a job holds, or 0.
func heldTicket(line *os.File, first, last int64) int64 {
	lock := unix.Flock_t{Type: unix.F_RDLCK, Start: first, Len: last - first + 1}
	if last < first || unix.FcntlFlock(line.Fd(), unix.F_OFD_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK {
		return 0
	}
	return max(lock.Start, first)
}

// countLine returns how many of a user's jobs wait, in the queue or in line.
func (p *Pool) countLine(uid int) int {
	const most = 1 << 16 // a lock over the whole file is no job's
	line, _, err := openOwned(p.linePath(uid), unix.O_RDONLY)
	if err != nil {
		return 0
	}
	defer line.Close()
	count := 0
	for ranges := [][2]int64{{1, lastTicket(line)}}; len(ranges) > 0 && count < most; ranges = ranges[1:] {
		first, last := ranges[0][0], ranges[0][1]
		if held := heldTicket(line, first, last); held > 0 {
			count, ranges = count+1, append(ranges, [2]int64{first, held - 1}, [2]int64{held + 1, last})
		}
	}
	return count
}
