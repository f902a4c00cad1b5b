package launcher

import (
	"encoding/json"
	"os"
	"sync"

	"gompiexec/launcher/job"
	"gompiexec/launcher/sockets"
	"gompiexec/usage"
)

const (
	statPrefix = "job/"
	// answerLimit is how long a job may take to answer.
	answerLimit = job.QueryLimit
)

// statServer answers --stat on a socket. The caller sends one byte, which is 1 if it
// wants each rank, and gets a usage.Job in JSON.
type statServer struct {
	listener *os.File
	mu       sync.Mutex
	callers  map[int]*os.File
}

// listen takes a name with a random end, which keeps another user from taking it first.
func (s *statServer) listen(name string, post func(job.Event)) {
	listener, err := sockets.Listen(statPrefix + name)
	if err != nil {
		return
	}
	s.listener, s.callers = listener, map[int]*os.File{}
	go func() {
		for caller := 1; ; caller++ {
			conn, err := sockets.Accept(listener)
			if err != nil {
				return
			}
			go s.serve(caller, conn, post)
		}
	}()
}

func (s *statServer) serve(caller int, conn *os.File, post func(job.Event)) {
	var detail [1]byte
	if _, err := conn.Read(detail[:]); err != nil {
		conn.Close()
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.callers[caller] = conn
	post(job.Asked{Caller: caller, Detail: detail[0] == 1})
}

func (s *statServer) answer(caller int, report *usage.Job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	conn := s.callers[caller]
	delete(s.callers, caller)
	go func() {
		defer conn.Close()
		_ = json.NewEncoder(conn).Encode(report)
	}()
}

func (s *statServer) close() {
	if s.listener != nil {
		s.listener.Close()
	}
}
