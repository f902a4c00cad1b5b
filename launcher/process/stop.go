package process

import (
	"os"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Stopper stops this process for a TSTP that it has caught, unless a CONT has come since.
//
// Go delivers signals late, and by their numbers, so it cannot tell. The kernel can: a CONT
// discards every pending stop signal. So a thread of ours keeps a blocked TTIN pending.
type Stopper struct {
	calls     chan func()
	wanted    bool      // a TSTP has been accepted, and no CONT has come since
	continued time.Time // when we last learnt of a CONT that came while we were running
}

// deliveryTime is how long after a CONT we may still hear of a TSTP that came before it.
const deliveryTime = 50 * time.Millisecond

// NewStopper must be called before TSTP is caught.
func NewStopper() *Stopper {
	s := &Stopper{calls: make(chan func())}
	go func() {
		runtime.LockOSThread()
		_ = unix.PthreadSigmask(unix.SIG_BLOCK, SignalSet(unix.SIGTTIN), nil)
		for call := range s.calls {
			call()
		}
	}()
	s.call(arm)
	return s
}

// SignalSet returns the set of one signal.
func SignalSet(signal unix.Signal) *unix.Sigset_t {
	var set unix.Sigset_t
	set.Val[0] = 1 << (signal - 1)
	return &set
}

func (s *Stopper) call(call func()) {
	done := make(chan struct{})
	s.calls <- func() {
		call()
		close(done)
	}
	<-done
}

func arm() { _ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGTTIN) }

func isArmed() bool {
	var pending uint64
	_, _, _ = unix.RawSyscall(unix.SYS_RT_SIGPENDING, uintptr(unsafe.Pointer(&pending)), unsafe.Sizeof(pending), 0)
	return pending&SignalSet(unix.SIGTTIN).Val[0] != 0
}

// Continued reports whether a CONT has come since the last call, other than to end a Stop.
func (s *Stopper) Continued() (continued bool) {
	s.call(func() {
		continued = !isArmed()
		if continued {
			arm()
			s.wanted, s.continued = false, time.Now()
		}
	})
	return continued
}

// Accept takes a TSTP, and reports false if a CONT may have followed it.
func (s *Stopper) Accept() (accepted bool) {
	s.call(func() {
		accepted = time.Since(s.continued) >= deliveryTime && isArmed()
		s.wanted = s.wanted || accepted
	})
	return accepted
}

// Stop is for an accepted TSTP. It returns once we have been continued, and at once if that
// has happened already.
func (s *Stopper) Stop() {
	s.call(func() {
		pid, thread := os.Getpid(), unix.Gettid()
		if s.wanted && isArmed() {
			_, _, _ = unix.RawSyscall(unix.SYS_TGKILL, uintptr(pid), uintptr(thread), uintptr(unix.SIGSTOP))
			arm()
		}
		s.wanted = false
	})
}
