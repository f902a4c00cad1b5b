// Package guard sees to it that a job leaves nothing on a host: no process, no
// directory and no shared memory, even if its agent is killed.
//
// A guard is a shell in a process group of its own that waits for the end of a
// pipe from the agent, and then runs this program to sweep. A second Go process
// from the start would cost a small launch half its time again. The guard keeps
// the agent's stdout open, so whoever reads that sees its end only after the sweep.
package guard

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
)

// SweepOption makes this program call Sweep, with the mark that follows.
const SweepOption = "--internal-sweep"

// Guard guards one job.
type Guard struct {
	Mark process.Mark // for the job's processes
	Dir  string       // private, and removed with the job

	mu    sync.Mutex // for the files that list leftovers, and for Got
	shell *shell     // nil once dismissed
}

// jobDirs returns where the job's directory may be, best first. Memory is
// faster than any disk, and TMPDIR is too often unusable or too long.
func jobDirs(mark process.Mark) []string {
	var dirs []string
	for _, parent := range []string{SharedMemory, "/tmp", "/var/tmp", os.Getenv("TMPDIR")} {
		if filepath.IsAbs(parent) {
			dirs = append(dirs, filepath.Join(parent, mark.DirName()))
		}
	}
	return dirs
}

// roomyFirst puts the first place that has room for a job's files in front. A full
// file system in memory still takes a directory.
func roomyFirst(dirs []string) []string {
	const needed = 4 << 20
	i := slices.IndexFunc(dirs, func(dir string) bool {
		var fs unix.Statfs_t // it counts nothing that has no limit
		return unix.Statfs(filepath.Dir(dir), &fs) == nil &&
			(fs.Blocks == 0 || fs.Bavail*uint64(fs.Bsize) >= needed) && (fs.Files == 0 || fs.Ffree >= 16)
	})
	return slices.Concat(dirs[max(i, 0):], dirs[:max(i, 0)])
}

// New returns a Guard that is on duty, with its directory.
func New(mark process.Mark) (*Guard, error) {
	g := &Guard{Mark: mark, shell: takeShell()}
	if err := g.shell.watch(g.Mark); err != nil {
		return nil, fmt.Errorf("cannot start /bin/sh, which cleans up after a killed job: %w", err)
	}
	// Making a directory follows no link, and fails if the name is taken.
	var failures []error
	for _, g.Dir = range roomyFirst(jobDirs(g.Mark)) {
		err := os.Mkdir(g.Dir, 0o700)
		if err == nil {
			return g, unix.Chmod(g.Dir, 0o700) // whatever the umask
		}
		failures = append(failures, err)
	}
	g.shell.end()
	return nil, fmt.Errorf("cannot make a directory for the job: %w", errors.Join(failures...))
}

// Dismiss removes the job's files, and ends the guard. In a process that will
// serve more jobs, its shell waits for the next.
func (g *Guard) Dismiss(moreJobs bool) {
	removeFiles(g.Dir)
	g.mu.Lock()
	defer g.mu.Unlock()
	if !moreJobs || !keepShell(g.shell) {
		g.shell.end()
	}
	g.shell = nil
}

// Got reports whether the guard has got a signal, once for each time. As it is a child of
// ours in its own process group, whoever sent it has sent it to the ranks too.
func (g *Guard) Got(signal unix.Signal) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.shell != nil && g.shell.got(signal)
}

// Sweep removes the files that the job with a mark has left on this host, once kill
// has ended its processes.
func Sweep(markText string, kill func(process.Mark)) error {
	mark, err := strconv.ParseUint(markText, 10, 64)
	if err != nil || !process.Mark(mark).Valid() {
		return fmt.Errorf("%q is not the mark of a job", markText)
	}
	kill(process.Mark(mark))
	for _, dir := range jobDirs(process.Mark(mark)) {
		removeFiles(dir)
	}
	return nil
}
