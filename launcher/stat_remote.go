package launcher

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/process"
	"gompiexec/launcher/sockets"
	"gompiexec/launcher/wire"
)

// A job that was launched on another host is asked there: we launch one rank, which is that
// host's agent's own program with our options.

// errand returns that launch, or nil if the jobs are on this host.
func errand(s *cmdline.StatRequest) (*cmdline.Request, error) {
	if s.Host != "" && s.Host != cmdline.ThisHost {
		return s.Errand(s.Host, "user")
	}
	if s.Host != "" || len(s.Jobs) != 1 {
		return nil, nil
	}
	id := s.Jobs[0].Job
	names, _ := sockets.Find(statPrefix)
	if _, err := exec.LookPath("squeue"); err != nil || slices.ContainsFunc(names, func(name string) bool { return parseStatName(name).is(id) }) {
		return nil, nil
	}
	state, host, _ := strings.Cut(strings.TrimSpace(string(process.Output("squeue", "--noheader", "--jobs", strconv.Itoa(id), "--format=%T %B"))), " ")
	switch {
	case state == "":
		return nil, nil
	case state != "RUNNING":
		return nil, statusError{errors.New("Slurm's job " + strconv.Itoa(id) + " is " + strings.ToLower(state)), wire.StatusFailure}
	}
	// A step of the job reaches the host of its script, which may admit no ssh.
	host, _, _ = strings.Cut(host, "\n")
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "SLURM_") && !strings.HasPrefix(name, "SLURM_CONF") {
			_ = os.Unsetenv(name)
		}
	}
	_ = os.Setenv("SLURM_JOB_ID", strconv.Itoa(id))
	_ = os.Setenv("SLURM_JOB_NODELIST", host)
	return s.Errand(host, "slurm")
}
