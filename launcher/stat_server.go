package launcher

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"sync"

	"gompiexec/launcher/job"
	"gompiexec/launcher/sockets"
	"gompiexec/launcher/wire"
	"gompiexec/usage"
)

const statPrefix = "job/"

// statName is what the name of a job's socket tells. It ends with a random part, which keeps another
// user from taking it first.
type statName struct{ job, slurmJob int }

func (n statName) with(random string) string {
	return fmt.Sprintf("%s%d/%d/%s", statPrefix, n.job, n.slurmJob, random)
}

func parseStatName(name string) (n statName) {
	_, _ = fmt.Sscanf(name, statPrefix+"%d/%d/", &n.job, &n.slurmJob)
	return n
}

func (n statName) is(id int) bool { return id != 0 && (n.job == id || n.slurmJob == id) }

// statServer answers --stat on a socket. The caller sends a wire.Query and gets a usage.Job,
// both in JSON.
type statServer struct {
	listener *os.File
	mu       sync.Mutex
	callers  map[int]*os.File
}

func (s *statServer) listen(random string, post func(job.Event)) {
	slurmJob, _ := strconv.Atoi(os.Getenv("SLURM_JOB_ID"))
	listener, err := sockets.Listen(statName{os.Getpid(), slurmJob}.with(random))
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
	var query wire.Query
	if json.NewDecoder(conn).Decode(&query) != nil {
		conn.Close()
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.callers == nil {
		conn.Close()
		return
	}
	s.callers[caller] = conn
	post(job.Asked{Caller: caller, Query: query})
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
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.callers {
		conn.Close()
	}
	s.callers = nil
}
