package stacks

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
)

// Files holds what has been read of a host's programs and libraries, so that each is read once
// for all ranks. Its zero value is ready for use, by any goroutines.
type Files struct {
	mu     sync.Mutex
	byID   map[fileID]*file
	budget *budget
	expiry *time.Timer
}

type fileID struct {
	device, inode uint64
	path          string
}

// keepTime is how long files stay in memory after their last use.
const keepTime = 10 * time.Second

// use does work that reads files, one at a time.
func (f *Files) use(work func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.byID == nil {
		f.byID, f.budget, f.expiry = map[fileID]*file{}, &budget{}, time.AfterFunc(keepTime, f.forget)
	}
	work()
	f.expiry.Reset(keepTime)
}

func (f *Files) forget() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, file := range f.byID {
		file.close()
	}
	f.byID = nil
	debug.FreeOSMemory()
}

// process is the address space of one.
type process struct {
	*Files
	dir     string // in /proc
	program string
	code    []*procfs.ProcMap // in order
	memory  *os.File
}

func (f *Files) open(pid int) (*process, error) {
	p := &process{Files: f, dir: fmt.Sprintf("/proc/%d/", pid)}
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return nil, err
	}
	if p.code, err = proc.ProcMaps(); err != nil {
		return nil, err
	}
	p.code = slices.DeleteFunc(p.code, func(m *procfs.ProcMap) bool { return !m.Perms.Execute })
	p.program, _ = proc.Executable()
	p.memory, err = os.Open(p.dir + "mem")
	return p, err
}

func (p *process) mappingOf(pc uint64) *procfs.ProcMap {
	i, _ := slices.BinarySearchFunc(p.code, pc, func(m *procfs.ProcMap, pc uint64) int {
		if uint64(m.EndAddr) <= pc {
			return -1
		}
		return 1
	})
	if i == len(p.code) || pc < uint64(p.code[i].StartAddr) {
		return nil
	}
	return p.code[i]
}

const (
	vdso    = "[vdso]"
	deleted = " (deleted)"
)

// locate returns the file that has some code, and the code's address there.
func (p *process) locate(pc uint64) (*file, uint64) {
	m := p.mappingOf(pc)
	if m == nil || m.Inode == 0 && m.Pathname != vdso {
		return nil, 0
	}
	id := fileID{m.Dev, m.Inode, m.Pathname}
	if p.byID[id] == nil {
		p.byID[id] = &file{path: strings.TrimSuffix(m.Pathname, deleted), root: p.dir + "root", budget: p.budget}
		p.byID[id].load(p.contents(m))
	}
	f := p.byID[id]
	return f, f.addressOf(pc - uint64(m.StartAddr) + uint64(m.Offset))
}

// contents goes through the process's own root, as it may be in a container.
func (p *process) contents(m *procfs.ProcMap) (io.ReaderAt, error) {
	switch {
	case m.Pathname == vdso:
		image := make([]byte, m.EndAddr-m.StartAddr)
		_, err := p.memory.ReadAt(image, int64(m.StartAddr))
		return strings.NewReader(string(image)), err
	case m.Pathname == p.program: // which may have been built again since
		return openRegular(p.dir + "exe")
	case strings.HasSuffix(m.Pathname, deleted):
		return nil, errors.New("it has been replaced")
	}
	return openRegular(p.dir + "root" + m.Pathname)
}

func (p *process) isProgram(f *file) bool {
	return f != nil && f.path == strings.TrimSuffix(p.program, deleted)
}
