package agent

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"syscall"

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
	proc    pmi.Proc
	offset  int // among the ranks of its command
	binding rankmap.Binding
	client  *pmi.Client
	tree    *tree.Rank    // which outlives the rest
	started chan struct{} // closed once the tree has it
	ended   chan struct{} // closed once its end has been reported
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
	p := w.programs[r.App]
	path, args, err := p.resolve(r)
	if err != nil {
		return err
	}

	stdin, stopFeeding := null, func() {}
	switch route := w.Input; {
	case route.Rank != r.proc.Rank && route.Rank != wire.AllRanks:
	case route.Direct:
		stdin = unix.Stdin
	default:
		if stdin, stopFeeding, err = w.feeder.Open(); err != nil {
			return r.execFailure(err)
		}
		if route.Rank != wire.AllRanks { // its children may read on, as they hold up no other rank
			stopFeeding = func() {}
		}
		defer unix.Close(stdin)
	}
	outputs, err := w.collector.Open(r.proc, w.size)
	if err != nil {
		return r.execFailure(err)
	}
	for _, fd := range slices.Compact([]int{outputs[0], outputs[1]}) {
		defer unix.Close(fd)
	}
	socket, theirs, err := process.SocketPair()
	if err != nil {
		return r.execFailure(err)
	}
	defer unix.Close(theirs)
	conn := r.client.Serve(sockets.Quiet(socket))

	task := &usage.Task{Step: w.ID, Rank: r.proc.Rank, Describe: r.describe}
	spec := &process.Spec{
		Path: path, Args: args, Dir: p.dir, Env: slices.Concat(p.env, w.rankEnv(r), p.unset(r.binding.Defaults)),
		Files: slices.Concat([]uintptr{uintptr(stdin), uintptr(outputs[0]), uintptr(outputs[1])}, passedFiles(), []uintptr{uintptr(theirs)}),
		// The death signal follows the thread, and Go ends a thread only if it is left locked.
		Sys: syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL},
		Changed: func(status syscall.WaitStatus, account *syscall.Rusage) {
			if status.Stopped() {
				w.stopped(r, status.StopSignal())
				return
			}
			go func() {
				<-r.started
				w.meter.End(task, account)
				byUs := w.tree.Exited(r.tree)
				stopFeeding()
				conn.Drain()
				w.exits.Add(wire.Exit{Proc: r.proc, Status: status, Stage: r.client.Leave(), ByUs: byUs})
				w.forget(r)
			}()
		},
	}
	var pid int
	err = bound(r.binding, func() (err error) {
		if pid, err = start(spec); errors.Is(err, unix.ENOEXEC) && isShellScript(p.dir, path) {
			spec.Path, spec.Args = "/bin/sh", slices.Concat([]string{"sh", "--", path}, args[1:])
			pid, err = start(spec)
		}
		return err
	})
	if err != nil {
		return r.execFailure(err)
	}
	task.PID, r.tree.PID = pid, pid
	w.meter.Add(task)
	w.tree.Add(r.tree, [3]int{stdin, outputs[0], outputs[1]})
	w.register(r)
	return nil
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
