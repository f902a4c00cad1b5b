package fairshare

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Each user writes only files of their own, in a sticky directory, and a file
// counts for whoever owns it. docs/pools.md describes the formats.
//
//	usage.UID.RANDOM  the user's charge, replaced as a whole
//	job.UID.RANDOM    a job: its charge so far, its request, and then its grant
//	line.UID          tickets, for the order of the user's waiting jobs
//	imported          charges by name, from OpenPBS
//	lock              held to look and decide
//
// A launcher locks bytes of its job file, so the kernel, or the NFS server,
// frees its slots however it dies. The file then stands for its charge until its
// owner's next job moves that into the usage file.

const (
	formatVersion = 1
	jobMagic      = "gompiexec-job"
)

// The bytes of a job file that its launcher locks.
const (
	aliveByte   = 0
	waitingByte = 1
)

// maxFileSize is far above a job file with a million slots.
const maxFileSize = 64 << 20

type usageFile struct {
	Version int `json:"version"`
	Charge
	// Includes names job files that are counted in, should a crash have left them.
	Includes []string `json:"includes,omitempty"`
}

type importedFile struct {
	Version int               `json:"version"`
	Charges map[string]Charge `json:"charges"`
}

func checkVersion(version int) error {
	if version != formatVersion {
		return fmt.Errorf("its format is version %d, not %d", version, formatVersion)
	}
	return nil
}

func (c Charge) check() error {
	if c.Seconds < 0 || math.IsInf(c.Seconds, 0) || math.IsNaN(c.Seconds) || c.At.IsZero() {
		return errors.New("its charge is not valid")
	}
	return nil
}

func parseUsage(text []byte) (u usageFile, err error) {
	if err := json.Unmarshal(text, &u); err != nil {
		return u, err
	}
	return u, cmp.Or(checkVersion(u.Version), u.check())
}

func parseImported(text []byte) (i importedFile, err error) {
	if err = json.Unmarshal(text, &i); err == nil {
		err = checkVersion(i.Version)
	}
	for _, charge := range i.Charges {
		err = cmp.Or(err, charge.check())
	}
	return i, err
}

// chargeLine has a fixed width, so that it is rewritten in place, full disk or not.
func chargeLine(c Charge) []byte {
	return fmt.Appendf(nil, "%s %d %020.3f %020d\n", jobMagic, formatVersion, c.Seconds, c.At.UnixMilli())
}

// parseJob passes over a last line that a kill cut short. The job is nil if the
// request never arrived whole.
func parseJob(text []byte) (job *Job, charge Charge, err error) {
	lines := bytes.Split(text, []byte("\n"))
	if lines = lines[:len(lines)-1]; len(lines) == 0 {
		if !strings.HasPrefix(jobMagic, string(text[:min(len(text), len(jobMagic))])) {
			err = errors.New("it is no job file")
		}
		return nil, charge, err
	}
	words := strings.Fields(string(lines[0]))
	if len(words) != 4 || words[0] != jobMagic {
		return nil, charge, errors.New("it is no job file")
	}
	version, _ := strconv.Atoi(words[1])
	seconds, badSeconds := strconv.ParseFloat(words[2], 64)
	milliseconds, badTime := strconv.ParseInt(words[3], 10, 64)
	charge = Charge{seconds, time.UnixMilli(milliseconds)}
	if err = cmp.Or(checkVersion(version), badSeconds, badTime, charge.check()); err != nil || len(lines) < 2 {
		return nil, charge, err
	}
	job = &Job{}
	if err = json.Unmarshal(lines[1], &job.Request); err == nil && len(lines) > 2 {
		err = json.Unmarshal(lines[2], &job.Grant)
	}
	if err == nil && (job.Ranks < 1 || job.SlotsPerRank < 1 || job.PerHost < 0) {
		err = errors.New("its request is not valid")
	}
	return job, charge, err
}

// openOwned opens a regular file, and tells whose it is. It follows no link, and
// does not wait on a pipe.
func openOwned(path string, flags int) (file *os.File, uid int, err error) {
	fd, err := unix.Open(path, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, 0, &os.PathError{Op: "open", Path: path, Err: err}
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		unix.Close(fd)
		return nil, 0, fmt.Errorf("%s is not a regular file", path)
	}
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0) // or Go would try to poll it
	return os.NewFile(uintptr(fd), path), int(stat.Uid), nil
}

func readAll(file *os.File) ([]byte, error) { return io.ReadAll(io.LimitReader(file, maxFileSize)) }

func ownerOf(info os.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// create makes a file with a mode that no umask narrows.
func create(path string, mode os.FileMode) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	if err == nil {
		_ = file.Chmod(mode)
	}
	return file, err
}

// replace leaves the old file whole if anything fails.
func replace(path string, text []byte) error {
	draft := filepath.Join(filepath.Dir(path), ".draft."+filepath.Base(path))
	_ = os.Remove(draft)
	file, err := create(draft, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(append(text, '\n'))
	if err = cmp.Or(err, file.Close()); err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft)
	}
	return err
}

// lockByte uses the locks of open file descriptions, which hold on NFS too.
func lockByte(file *os.File, command int, kind int16, offset int64) error {
	for {
		err := unix.FcntlFlock(file.Fd(), command, &unix.Flock_t{Type: kind, Start: offset, Len: 1})
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// isLocked sees only write locks, which no one but the file's owner can take.
func isLocked(file *os.File, offset int64) bool {
	lock := unix.Flock_t{Type: unix.F_RDLCK, Start: offset, Len: 1}
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) != nil || lock.Type != unix.F_UNLCK
}
