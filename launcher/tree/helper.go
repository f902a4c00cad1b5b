package tree

import (
	"slices"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
)

// An ssh that we run to reach a host may become a master, and so may the one that it
// runs for a jump host. Other jobs and the user's own sessions then go through it.

// Listens reports whether a process listens on a Unix socket.
func Listens(pid int) bool {
	m := &member{pid: pid}
	m.readFiles(map[file]bool{})
	return m.sockets != nil && readListeners("").include(m)
}

// KillGroup kills what a program has left in its process group, but for masters, and
// for the proxy of a master that has left the group. Those end after their last user.
func KillGroup(group int) {
	members := describe(process.InGroup(group))
	for _, m := range members {
		m.readFiles(map[file]bool{})
	}
	writers := writersByPipe(members)
	findServices(members, func(m *member) bool {
		return Listens(m.pid) || slices.ContainsFunc(m.inputs, func(i input) bool {
			_, hasWriter := i.probe()
			return hasWriter && writers[i.file] == nil
		})
	})
	for _, m := range those(members, func(m *member) bool { return !m.service }) {
		_ = unix.Kill(m.pid, unix.SIGKILL)
	}
}
