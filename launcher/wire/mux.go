package wire

import (
	"errors"
	"sync"
)

// Mux shares one link among jobs, as a warm agent does. Job 0 is open from the start.
type Mux struct {
	link Link
	mu   sync.Mutex
	jobs map[int]*Queue[Frame]
	last int
	err  error
}

// NewMux returns a Mux, and the link of job 0. Nothing arrives until Run is called.
func NewMux(link Link) (*Mux, Link) {
	m := &Mux{link: link, jobs: map[int]*Queue[Frame]{}}
	return m, m.add(0)
}

// Run passes on frames until the link or the Mux ends. It shows each to seen,
// with the new link if the frame opens a job.
func (m *Mux) Run(seen func(f Frame, opened Link)) {
	for {
		frame, err := m.link.Receive()
		if err != nil {
			m.End(err)
			return
		}
		var opened Link
		m.mu.Lock()
		queue := m.jobs[frame.Job]
		switch frame.Message.(type) {
		case *Open:
			opened = m.add(frame.Job)
		case *Hangup:
			delete(m.jobs, frame.Job)
			if queue != nil {
				queue.Close()
			}
		default:
			if queue != nil {
				queue.Put(frame)
			}
		}
		m.mu.Unlock()
		seen(frame, opened)
	}
}

// End fails every job's link, now and later.
func (m *Mux) End(cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.err == nil {
		m.err = cause
	}
	for _, queue := range m.jobs {
		queue.Close()
	}
}

// Open starts another job at the other end.
func (m *Mux) Open() Link {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.last++
	link := m.add(m.last)
	link.Send(Frame{Message: &Open{}})
	return link
}

func (m *Mux) add(job int) Link {
	queue := NewQueue[Frame]()
	m.jobs[job] = queue
	if m.err != nil {
		queue.Close()
	}
	return jobLink{m, job, queue}
}

type jobLink struct {
	mux *Mux
	job int
	in  *Queue[Frame]
}

var errHungUp = errors.New("the agent gave up the job")

func (l jobLink) Send(f Frame) {
	f.Job = l.job
	l.mux.link.Send(f)
}

func (l jobLink) Receive() (Frame, error) {
	f, _, err := l.in.Take()
	if err != nil {
		l.mux.mu.Lock()
		defer l.mux.mu.Unlock()
		if err = l.mux.err; err == nil {
			err = errHungUp
		}
	}
	f.Job = 0
	return f, err
}

func (l jobLink) Close() {
	l.mux.mu.Lock()
	defer l.mux.mu.Unlock()
	l.in.Close()
	if l.mux.jobs[l.job] != nil {
		delete(l.mux.jobs, l.job)
		l.Send(Frame{Message: &Hangup{}})
	}
}
