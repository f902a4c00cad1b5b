package tree

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
)

// file names a pipe or a terminal.
type file struct{ device, inode uint64 }

// files is what a process has open, as far as its role depends on that.
type files struct {
	hidden  bool     // we may not see them
	inputs  []input  // pipes that someone other than we fills for it
	outputs []file   // pipes that it can write
	reads   []file   // pipes that it can read, inputs or not
	sockets []uint64 // their inodes

	// hasOurs is set if it has inherited a stream that we gave a rank. An ssh master is only
	// lent one by a client, and has it closed on exec.
	hasOurs bool
}

type input struct {
	file
	path string // in /proc
}

// maxFiles bounds the look at an MPI program with a socket for each peer.
// Pipes and listeners are opened early.
const maxFiles = 128

// stat never asks a file server, which may be dead.
func stat(dir int, path string, flags int) (s unix.Statx_t, f file, ok bool) {
	err := unix.Statx(dir, path, flags|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_MODE|unix.STATX_INO|unix.STATX_UID|unix.STATX_MTIME, &s)
	return s, file{unix.Mkdev(s.Dev_major, s.Dev_minor), s.Ino}, err == nil
}

// isStream reports whether a file is a pipe or a pseudo-terminal.
func isStream(s *unix.Statx_t) bool {
	const firstPTY, lastPTY = 136, 143 // major numbers
	kind := s.Mode & unix.S_IFMT
	return kind == unix.S_IFIFO || kind == unix.S_IFCHR && s.Rdev_major >= firstPTY && s.Rdev_major <= lastPTY
}

func streamOf(fd int) (file, bool) {
	s, f, ok := stat(fd, "", unix.AT_EMPTY_PATH)
	return f, ok && isStream(&s)
}

// readFiles takes the streams that we gave to ranks. Without them, it goes by what a
// daemon would not have: a pipe or a terminal for its output, or a pipe to a dead agent.
func (m *member) readFiles(ours map[file]bool) {
	dir, err := os.Open(m.path("fd"))
	if err != nil {
		m.hidden = errors.Is(err, fs.ErrPermission)
		return
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(maxFiles)
	for _, fd := range names {
		path := m.path("fd/" + fd)
		s, f, ok := stat(unix.AT_FDCWD, path, 0)
		if ok && s.Mode&unix.S_IFMT == unix.S_IFSOCK {
			m.sockets = append(m.sockets, f.inode)
		}
		if !ok || !isStream(&s) {
			continue
		}
		isOutput := fd == "1" || fd == "2"
		if !m.hasOurs && (ours[f] || ours == nil && (isOutput || hasNoReader(path))) {
			m.hasOurs = isOutput || fd == "0" || !m.closesOnExec(fd)
		}
		if ours[f] || s.Mode&unix.S_IFMT != unix.S_IFIFO {
			continue
		}
		// The link's permissions tell how the file was opened. Other unnamed pipes than
		// stdin are mostly inherited by accident.
		if link, _, _ := stat(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW); link.Mode&unix.S_IWUSR != 0 {
			m.outputs = append(m.outputs, f)
			continue
		}
		m.reads = append(m.reads, f)
		if target, _ := os.Readlink(path); fd == "0" || filepath.IsAbs(target) {
			m.inputs = append(m.inputs, input{f, path})
		}
	}
}

// hasNoReader is for pipes without a name, which nobody notices being opened.
func hasNoReader(path string) bool {
	if target, _ := os.Readlink(path); filepath.IsAbs(target) {
		return false
	}
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return process.Polled(fd, 0)&unix.POLLERR != 0
}

func (m *member) closesOnExec(fd string) bool {
	info, err := m.proc.FDInfo(fd)
	if err != nil {
		return true
	}
	flags, _ := strconv.ParseUint(info.Flags, 8, 32)
	return flags&unix.O_CLOEXEC != 0
}

// probe returns how many bytes wait in a pipe, and whether any process can write more.
func (i input) probe() (unread int, hasWriter bool) {
	fd, err := unix.Open(i.path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, false
	}
	defer unix.Close(fd)
	unread, _ = unix.IoctlGetInt(fd, unix.TIOCINQ)
	return unread, process.Polled(fd, 0)&unix.POLLHUP == 0
}

// usesMPI reports whether a process has loaded an MPI library. All call theirs libmpi*.
func (m *member) usesMPI() bool {
	maps, _ := os.ReadFile(m.path("maps"))
	return bytes.Contains(maps, []byte("/libmpi"))
}
