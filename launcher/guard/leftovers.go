package guard

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Files in the job's directory, which outlast a killed agent.
const (
	// leftoversFile lists other paths to remove. Each is a letter for its kind,
	// the path and a NUL.
	leftoversFile = "leftovers"
	// mpiBeganFile is as old as the first rank's MPI_Init.
	mpiBeganFile = "mpi-began"
)

// SharedMemory is where MPI libraries put their segments, and we the job's directory.
const SharedMemory = "/dev/shm"

// randomSegments starts the random names that MPICH 4, MVAPICH and UCX give to
// shared memory during MPI_Init. The creator holds each until it unlinks it.
// Open MPI 3 holds its own for longer, and cannot register them with us. LLVM's and Intel's
// OpenMP hold one for the life of a process.
var randomSegments = []string{"mpich_shar_tmp", "ucx_shm_posix_", "vader_segment.", "__KMP_REGISTERED_LIB_"}

// Note adds a path to remove, however the job ends.
func (g *Guard) Note(path string, recursive bool) {
	kind := "f"
	if recursive {
		kind = "r"
	}
	g.appendTo(leftoversFile, kind+path+"\x00")
}

// NoteMPI says that ranks may make shared memory from now on.
func (g *Guard) NoteMPI() { g.appendTo(mpiBeganFile, "") }

func (g *Guard) appendTo(name, text string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if file, err := os.OpenFile(filepath.Join(g.Dir, name), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
		_, _ = file.WriteString(text)
		file.Close()
	}
}

// removeFiles removes a job's directory, and what that lists.
func removeFiles(dir string) {
	if _, ours := statOwn(dir, unix.S_IFDIR); !ours {
		return // another user may have planted the name
	}
	list, _ := os.ReadFile(filepath.Join(dir, leftoversFile))
	for entry := range strings.SplitAfterSeq(string(list), "\x00") {
		// An entry that a kill cut short would name some other path.
		if entry, whole := strings.CutSuffix(entry, "\x00"); whole && strings.HasPrefix(entry, "r") {
			_ = os.RemoveAll(entry[1:])
		} else if whole && entry != "" {
			_ = os.Remove(entry[1:])
		}
	}
	if began, found := statOwn(filepath.Join(dir, mpiBeganFile), unix.S_IFREG); found {
		removeAbandonedSegments(began)
	}
	_ = os.RemoveAll(dir)
}

// statOwn returns when a file was last written, if it is ours and of that kind.
func statOwn(path string, kind uint32) (nanoseconds int64, ours bool) {
	var stat unix.Stat_t
	ours = unix.Lstat(path, &stat) == nil && stat.Mode&unix.S_IFMT == kind && int(stat.Uid) == os.Geteuid()
	return stat.Mtim.Nano(), ours
}

// removeAbandonedSegments removes what ranks that died inside MPI_Init had made.
// A segment of another job is older, or has a process that holds it.
func removeAbandonedSegments(since int64) {
	entries, _ := os.ReadDir(SharedMemory)
	for _, entry := range entries {
		if !slices.ContainsFunc(randomSegments, func(prefix string) bool { return strings.HasPrefix(entry.Name(), prefix) }) {
			continue
		}
		path := filepath.Join(SharedMemory, entry.Name())
		if written, ours := statOwn(path, unix.S_IFREG); ours && written >= since && isUnused(path) {
			_ = os.Remove(path)
		}
	}
}

// isUnused asks for a write lease, which the kernel refuses while any process
// has the file open or mapped.
func isUnused(path string) bool {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		return false
	}
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK) // a fork may hold our descriptor for a moment
	return true
}
