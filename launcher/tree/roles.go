package tree

import (
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// roles is what a process seems to be for. Children have their parent's.
type roles struct {
	// service is a daemon that listens on a Unix socket and has none of our streams, or a
	// part of one. No signal for the job reaches it.
	service bool

	reader   bool // of a pipe that the job writes or wrote
	fed      bool // a process of the job can still write that pipe
	draining bool // none can, but for other readers that are draining
	unread   int  // bytes in that pipe
}

func (m *member) plain() bool { return !m.reader && !m.service }

// waiting reports whether a reader has taken all its input so far, and sleeps until
// there is more. That tells a filter from a program that is fed its work.
func (m *member) waiting() bool { return m.fed && !m.busy && m.unread == 0 }

// inspect gives the members their roles. It takes them parents first.
func (t *Tree) inspect(members []*member) []*member {
	for _, m := range members {
		m.readFiles(t.streams)
		m.measure()
	}
	session, _ := unix.Getsid(0)
	listening := sync.OnceValue(func() listeners { return readListeners(t.Mark.DirName()) })
	findServices(members, func(m *member) bool {
		return m.session != session && !m.first && !m.hasOurs && listening().include(m) && !m.usesMPI()
	})
	findReaders(members)
	passOverSleepers(members, max(filterPatience, t.Grace))
	return members
}

// passOverSleepers finds the readers that only sleep, for longer than a filter may, as in
// "echo | sleep 1000". With one goes a shell that waits for it and has nothing to read.
func passOverSleepers(members []*member, patience time.Duration) {
	children := map[*member]int{}
	for _, m := range members {
		children[m.parent]++
	}
	for _, m := range members {
		if !m.reader || m.sleepsFor() <= patience {
			continue
		}
		top := m
		for top.parent != nil && top.parent.reader && children[top.parent] == 1 && top.parent.unread == 0 {
			top = top.parent
		}
		if top.parent != nil && top.parent.reader && children[top.parent] == 1 {
			continue
		}
		for ; m != top.parent; m = m.parent {
			m.roles = roles{}
		}
	}
}

func writersByPipe(members []*member) map[file][]*member {
	writers := map[file][]*member{}
	for _, m := range members {
		for _, pipe := range m.outputs {
			writers[pipe] = append(writers[pipe], m)
		}
	}
	return writers
}

// findServices starts from the servers. With one go its children, its sessions, and a
// process that it talks through: ssh starts its proxy before it becomes a daemon.
func findServices(members []*member, serves func(*member) bool) {
	for _, server := range members {
		if server.service || !serves(server) {
			continue
		}
		sessions := map[int]bool{}
		isPart := func(m *member) bool {
			return m == server || m.parent != nil && m.parent.service || sessions[m.session] ||
				slices.ContainsFunc(m.inputs, func(i input) bool { return slices.Contains(server.outputs, i.file) }) &&
					slices.ContainsFunc(m.outputs, func(pipe file) bool { return slices.Contains(server.reads, pipe) })
		}
		for grown := true; grown; {
			grown = false
			for _, m := range members {
				if m.service || m.first || !isPart(m) {
					continue
				}
				grown, m.service = true, true
				sessions[m.pid] = true // if it leads one
			}
		}
	}
}

// findReaders passes over MPI programs, their wrappers and first processes, which are
// the rank itself whatever they read.
func findReaders(members []*member) {
	isRank, ranksInput := map[*member]bool{}, map[file]bool{}
	for _, m := range members {
		mayRead := m.inputs != nil || m.parent != nil && m.parent.reader
		m.reader = mayRead && !m.service
		if !m.first && (!m.reader || !m.usesMPI()) {
			continue
		}
		for ; m != nil && !isRank[m]; m = m.parent {
			isRank[m] = true
			for _, i := range m.inputs {
				ranksInput[i.file] = true
			}
		}
	}
	writers := writersByPipe(members)
	for _, m := range members {
		m.inputs = slices.DeleteFunc(m.inputs, func(i input) bool { return ranksInput[i.file] || slices.Contains(m.outputs, i.file) })
		m.reader = m.reader && !isRank[m] && (len(m.inputs) > 0 || m.parent != nil && m.parent.reader)
		if !m.reader {
			continue
		}
		m.fed = m.parent != nil && m.parent.fed
		for _, i := range m.inputs {
			unread, _ := i.probe()
			m.fed, m.unread = m.fed || writers[i.file] != nil, m.unread+unread
		}
	}
	for grown := true; grown; {
		grown = false
		for _, m := range members {
			if m.reader && !m.draining && drains(m, writers) {
				grown, m.draining = true, true
			}
		}
	}
}

func drains(m *member, writers map[file][]*member) bool {
	if m.parent != nil && m.parent.reader {
		return m.parent.draining
	}
	return !slices.ContainsFunc(m.inputs, func(i input) bool {
		return slices.ContainsFunc(writers[i.file], func(writer *member) bool { return !writer.draining })
	})
}

// listeners is the paths of the Unix sockets that are listening, by inode.
type listeners map[uint64]string

// readListeners leaves out those in a job's directory, which go with it.
func readListeners(jobDir string) listeners {
	const accepts = 1 << 16 // __SO_ACCEPTCON
	found := listeners{}
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return found
	}
	if table, err := fs.NetUNIX(); err == nil {
		for _, row := range table.Rows {
			if row.Flags&accepts != 0 && (jobDir == "" || !strings.Contains(row.Path, "/"+jobDir+"/")) {
				found[row.Inode] = row.Path
			}
		}
	}
	return found
}

func (l listeners) include(m *member) bool {
	if m.hidden {
		return l.seemToInclude(m)
	}
	return slices.ContainsFunc(m.sockets, func(inode uint64) bool { return l[inode] != "" })
}

// seemToInclude is for ssh-agent and its like, which hide their files even from their
// user. It looks for a socket that was made when the process began.
func (l listeners) seemToInclude(m *member) bool {
	status, err := m.proc.NewStatus()
	var uptime unix.Timespec
	if err != nil || int(status.GIDs[0]) != os.Getgid() || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return false // a change of group hides them too
	}
	began := time.Now().Add(time.Duration(m.started)*(time.Second/ticksPerSecond) - time.Duration(uptime.Nano()))
	for _, path := range l {
		if !strings.HasPrefix(path, "/") {
			continue
		}
		s, _, ok := stat(unix.AT_FDCWD, path, 0)
		if ok && int(s.Uid) == os.Getuid() && began.Sub(time.Unix(s.Mtime.Sec, int64(s.Mtime.Nsec))).Abs() < time.Second {
			return true
		}
	}
	return false
}
