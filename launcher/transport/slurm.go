package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"gompiexec/launcher/sockets"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
)

// Under Slurm one step starts all the agents, or one for each component of a heterogeneous
// job. They get the secret in srun's environment, and say on stdout where they listen.

const (
	secretVariable = "GOMPIEXEC_INTERNAL_SECRET"
	portsVariable  = "GOMPIEXEC_INTERNAL_PORTS"
)

// step is a batchShell that runs once on each host, with all of the job's CPUs and GPUs.
type step struct {
	*Dialer
	component string // empty unless the job is heterogeneous
	hosts     []string
	gpus      gpuRequest
}

func (d *Dialer) newStep(ctx context.Context, component string, hosts []string) *step {
	s := &step{Dialer: d, component: component, hosts: hosts}
	s.gpus = s.requestGPUs(ctx)
	return s
}

// srunNeeds starts the variables of Slurm's that our srun gets: those that lead to the
// cluster and the job, and the job's own settings for all its steps. srun reads about a
// hundred others as options (env_vars in its opt.c), and each release adds some. They are
// meant for the user's tasks, and ranks still get them.
var srunNeeds = []string{
	"SLURM_CONF", "SLURM_CLUSTER_NAME=", "SLURM_CLUSTERS=", "SLURM_WORKING_CLUSTER=", "SLURM_JWT=", "SLURM_SACK_", "SLURM_SPANK_",
	"SLURM_JOB_ID", "SLURM_JOBID", "SLURM_HET_SIZE=", "SLURM_PACK_SIZE=", "SLURM_ARRAY_",
	"SLURM_NETWORK=", "SLURM_CONTAINER", "SLURM_PROFILE=", "SLURM_ACCTG_FREQ=", "SLURM_CPU_FREQ_REQ=", "SLURM_GPU_FREQ=",
}

func (s *step) srun(script string, env ...string) command {
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return hasAnyPrefix(variable, "SLURM_", "SLURMD_", "SRUN_") && !hasAnyPrefix(variable, srunNeeds...)
	})
	// As variables, a Slurm that is too old for them passes over these.
	env = append(env, "SLURM_EXTERNAL_LAUNCHER=1", "SLURM_WHOLE=1")
	if !s.gpus.exclusive {
		env = append(env, "SLURM_OVERLAP=1")
	}
	count := strconv.Itoa(len(s.hosts))
	args := []string{s.program(), "--nodelist=" + machines.FoldForSlurm(s.hosts), "--nodes=" + count, "--ntasks=" + count,
		"--ntasks-per-node=1", "--cpu-bind=none", "--mpi=none", "--kill-on-bad-exit=0", "--wait=0", "--export=ALL",
		"--job-name=gompiexec", "--chdir=/", "--input=all"}
	if s.component != "" {
		args = append(args, "--het-group="+s.component)
	}
	return command{
		args: slices.Concat(args, s.gpus.options, s.Args, []string{"/bin/sh", "-c", script}), env: append(inherited, env...),
		linger: 2 * time.Second,
		failed: func(status syscall.WaitStatus, stderr *excerpt) error {
			if status == 0 || strings.Contains(stderr.String(), taskFailure) {
				return nil
			}
			return shellFailed{errors.New(noAnswer(stderr.lastLine()).Error())}
		},
	}
}

// taskFailure is in srun's complaint about a script that failed.
const taskFailure = "Exited with exit code"

func (s *step) senders() []func(context.Context) error {
	run := func(ctx context.Context, script string) (*session, error) { return s.run(ctx, s.srun(script)) }
	return []func(context.Context) error{func(ctx context.Context) error { return install(ctx, run, len(s.hosts)) }}
}

func (s *step) start(ctx context.Context, script startScript, secret string) (addresses map[string]string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer func() {
		if err != nil {
			cancel(err)
		}
	}()
	c := s.srun(script(modeListen), secretVariable+"="+secret, portsVariable+"="+sockets.PortRange(s.Ports).String())
	var reason string
	starting := new(atomic.Bool)
	starting.Store(true)
	defer starting.Store(false)
	c.complaint = func(line string) {
		line = strings.TrimSpace(line)
		if line != "" && !strings.HasPrefix(line, "srun: ") {
			reason = line
		} else if strings.Contains(line, taskFailure) && starting.Load() {
			cancel(noAnswer(cmp.Or(reason, line))) // srun would wait for the other tasks
		}
	}
	srun, err := s.run(ctx, c)
	if err != nil {
		return nil, err
	}
	defer s.limit(cancel, "srun started no agent within %v\nhint: another job step may hold the hosts; -launcher ssh does without srun")()
	greetings, err := srun.awaitMarkers(len(s.hosts))
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	addresses = map[string]string{}
	for _, greeting := range greetings {
		name, address, _ := strings.Cut(greeting, " ")
		addresses[strings.ToLower(name)] = address
	}
	return addresses, nil
}

// awaitCallUnderSlurm is the agent's side. It gives up when its stdin ends, as it does
// with the launcher.
func awaitCallUnderSlurm() (*Uplink, error) {
	secret := os.Getenv(secretVariable)
	ports, err := sockets.ParsePortRange(os.Getenv(portsVariable))
	if err != nil || secret == "" {
		return nil, errors.New("the job's secret did not arrive")
	}
	for _, name := range []string{secretVariable, portsVariable, "SLURM_EXTERNAL_LAUNCHER", "SLURM_WHOLE", "SLURM_OVERLAP"} { // not for ranks
		_ = os.Unsetenv(name)
	}
	// Slurm's name for this host need not resolve. The address that leads to srun will do.
	own, err := addressTowards(os.Getenv("SLURM_LAUNCH_NODE_IPADDR"))
	if err != nil {
		return nil, err
	}
	listener, err := ports.Listen(own)
	if err != nil {
		return nil, err
	}
	fmt.Printf("%s %s %s\n", marker, os.Getenv("SLURMD_NODENAME"), listener.Addr())
	u, err := awaitCall(listener, secret, os.Stdin)
	if err == nil {
		u.SlurmSetLimits = true
	}
	return u, err
}

// nodeAddress returns Slurm's NodeAddr for a host whose name does not resolve, and else its name.
func (d *Dialer) nodeAddress(ctx context.Context, host machines.Host) string {
	config := d.config().For(host.Name, host.Login, host.Port)
	if d.Batch != string(wire.LaunchSlurm) || config.Proxied || !strings.EqualFold(config.Name, host.Name) {
		return host.Name
	}
	if _, err := resolve(ctx, config); err == nil {
		return host.Name
	}
	d.nodeAddresses.Do(func() {
		d.nodeAddresses.byName = map[string]string{}
		for line := range strings.Lines(d.output(ctx, "sinfo", "--noheader", "--all", "--Node", "--format=%N %o")) {
			name, address, _ := strings.Cut(strings.TrimSpace(line), " ")
			d.nodeAddresses.byName[strings.ToLower(name)] = address
		}
	})
	return cmp.Or(d.nodeAddresses.byName[strings.ToLower(host.Name)], host.Name)
}
