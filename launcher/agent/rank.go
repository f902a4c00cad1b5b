package agent

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
	"gompiexec/launcher/sockets"
	"gompiexec/launcher/tree"
	"gompiexec/launcher/wire"
	"gompiexec/pmi"
	"gompiexec/rankmap"
	"gompiexec/topology"
	"gompiexec/usage"
)

// rank is one rank of the job.
type rank struct {
	rankmap.Rank
	proc      pmi.Proc
	host, dir string
	began     time.Time
	task      *usage.Task
	traced    atomic.Bool // its last stack has been sent
	offset    int         // among the ranks of its command
	binding   rankmap.Binding
	client    *pmi.Client
	tree      *tree.Rank    // which outlives the rest
	started   chan struct{} // closed once the tree has it
	ended     chan struct{} // closed once its end has been reported
}

func (r *rank) describe() (cpus, stage string) {
	allowed, _ := topology.Affinity(r.tree.PID)
	return allowed.String(), r.client.Stage().String()
}

// passedFiles is what ranks get from descriptor 3 up to PMI_FD: those that we
// inherited, as for <(command), and no others. PMI_FD is 8 unless that is taken.
// Scripts often reuse 3 to 6 and 9, and a POSIX shell cannot name more than 9.
var passedFiles = sync.OnceValue(func() []uintptr {
	const preferred = 8
	var files []uintptr
	for fd := uintptr(3); ; fd++ {
		switch flags, err := unix.FcntlInt(fd, unix.F_GETFD, 0); {
		case err == nil && flags&unix.FD_CLOEXEC == 0:
			files = append(files, fd)
		case fd < preferred:
			files = append(files, process.Closed)
		default:
			return files
		}
	}
})

func pmiFD() int { return 3 + len(passedFiles()) }

func (w *world) startRank(r *rank, null int, start process.StartFunc) error {
	w.registering.RLock()
	defer w.registering.RUnlock()
	p := w.programs[r.App]
	path, args, err := p.resolve(r)
	if err != nil {
		return err
	}
	s, err := w.openStreams(r, null)
	defer s.close()
	if err != nil {
		return r.execFailure(err)
	}
	socket, theirs, err := process.SocketPair()
	if err != nil {
		return r.execFailure(err)
	}
	defer unix.Close(theirs)
	conn := r.client.Serve(sockets.Quiet(socket))

	r.dir, r.began, r.task = p.dir, time.Now(), &usage.Task{Step: w.ID, Rank: r.proc.Rank, Describe: r.describe}
	spec := &process.Spec{
		Path: path, Args: args, Dir: p.dir, Env: slices.Concat(p.env, w.rankEnv(r), p.unset(r.binding.Defaults)),
		Files: slices.Concat([]uintptr{uintptr(s.fds[0]), uintptr(s.fds[1]), uintptr(s.fds[2])}, passedFiles(), []uintptr{uintptr(theirs)}),
		// The death signal follows the thread, and Go ends a thread only if it is left locked.
		Sys: syscall.SysProcAttr{Setpgid: !s.isTerminal, Setsid: s.isTerminal, Setctty: s.isTerminal, Pdeathsig: unix.SIGKILL},
		Changed: func(status syscall.WaitStatus, account *syscall.Rusage) {
			if status.Stopped() {
				w.stopped(r, status.StopSignal())
				return
			}
			go func() {
				<-r.started
				w.meter.End(r.task, account)
				exit := wire.Exit{Proc: r.proc, Status: status, ByUs: w.tree.Exited(r.tree)}
				s.stopFeeding()
				conn.Drain()
				exit.Stage = r.client.Leave()
				if !exit.Clean() && !exit.ByUs {
					exit.Explanation = w.explainDeath(r, status)
				}
				if exit.Clean() && exit.Stage == pmi.NotStarted && r.proc == (pmi.Proc{}) && w.size > 1 {
					exit.UnusedMPI = p.unusedMPI()
				}
				w.exits.Add(exit)
				w.forget(r)
				w.finishIfLast(exit)
			}()
		},
	}
	var pid int
	err = bound(r.binding, func() (err error) {
		if pid, err = start(spec); errors.Is(err, unix.ENOEXEC) && isShellScript(p.absolute(path)) {
			spec.Path, spec.Args = "/bin/sh", slices.Concat([]string{"sh", "--", path}, args[1:])
			pid, err = start(spec)
		}
		return err
	})
	if err != nil {
		return r.execFailure(err)
	}
	r.task.PID, r.tree.PID = pid, pid
	w.meter.Add(r.task)
	w.tree.Add(r.tree, s.fds)
	w.register(r)
	return nil
}

// standardStreams is a rank's ends of its stdin, stdout and stderr.
type standardStreams struct {
	fds         [3]int
	opened      []int // ours to close once it has started
	isTerminal  bool
	stopFeeding func()
}

func (s *standardStreams) close() {
	for _, fd := range slices.Compact(s.opened) {
		unix.Close(fd)
	}
}

func (w *world) openStreams(r *rank, null int) (s *standardStreams, err error) {
	s = &standardStreams{fds: [3]int{null}, stopFeeding: func() {}}
	switch route := w.Input; {
	case route.Rank != r.proc.Rank && route.Rank != wire.AllRanks:
	case route.Terminal != nil:
		fd, err := w.collector.OpenTerminal(r.proc, *route.Terminal, w.feeder)
		if err == nil {
			s.fds, s.opened, s.isTerminal = [3]int{fd, fd, fd}, []int{fd}, true
		}
		return s, err
	case route.Direct:
		s.fds[0] = unix.Stdin
	default:
		fd, stop, err := w.feeder.Open()
		if err != nil {
			return s, err
		}
		s.fds[0], s.opened = fd, []int{fd}
		if route.Rank == wire.AllRanks { // a lone reader's children may read on, as they hold up no other rank
			s.stopFeeding = stop
		}
	}
	outputs, err := w.collector.Open(r.proc, w.size)
	if err == nil {
		s.fds[1], s.fds[2], s.opened = outputs[0], outputs[1], append(s.opened, outputs[:]...)
	}
	return s, err
}

func (a *agent) register(r *rank) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.live[r.proc] = r
	close(r.started)
}

func (a *agent) forget(r *rank) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.live, r.proc)
	close(r.ended)
}

// stopped fails a rank that would otherwise wait for the terminal for ever.
func (a *agent) stopped(r *rank, signal syscall.Signal) {
	if signal == unix.SIGTTIN || signal == unix.SIGTTOU {
		a.send(&wire.Failed{Status: wire.StatusSignal + int(signal), Proc: &r.proc,
			Cause: "tried to use the terminal itself\nhint: ranks can read stdin, but not /dev/tty"})
	}
}

// bound calls start on a thread that has the binding, which a child inherits.
// Binding the child afterwards would race with it, and could not set its
// memory policy.
func bound(b rankmap.Binding, start func() error) error {
	if b.CPUs.Empty() && b.Memory == nil {
		return start()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if !b.CPUs.Empty() {
		own, err := topology.Affinity(0)
		if err == nil {
			err = topology.SetAffinity(b.CPUs)
		}
		if err != nil {
			return errors.New(err.Error()) // not the program's errno
		}
		defer func() { _ = topology.SetAffinity(own) }()
	}
	if b.Memory != nil {
		if err := topology.SetMemoryPolicy(*b.Memory); err != nil {
			return errors.New(err.Error())
		}
		defer func() { _ = topology.SetMemoryPolicy(topology.MemoryPolicy{}) }()
	}
	return start()
}
