package transport

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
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

// Under Slurm one srun starts all the agents. Each listens, and says where on
// its stdout. They admit only a secret of this job, which travels in srun's
// environment and never on a command line.

const (
	secretVariable = "GOMPIEXEC_INTERNAL_SECRET"
	portsVariable  = "GOMPIEXEC_INTERNAL_PORTS"
)

// startStep starts the agents, first sending this program if a host lacks it.
func (d *Dialer) startStep(ctx context.Context, targets []*wire.Target) error {
	var names []string
	for _, target := range targets {
		names = append(names, target.Name)
		d.explain(target.Name, "through srun")
	}
	secret, gpus := rand.Text(), d.requestGPUs(ctx, names)
	addresses, err := d.runStep(ctx, names, gpus, secret)
	if errors.As(err, new(noAnswer)) {
		d.explain(machines.Fold(names), "sending this build of gompiexec")
		err = install(ctx, func(ctx context.Context, script string) (*session, error) {
			return d.start(ctx, d.srun(names, gpus, script, nil))
		}, len(names))
		if err == nil {
			addresses, err = d.runStep(ctx, names, gpus, secret)
		}
	}
	for _, target := range targets {
		target.Waiting = &wire.WaitingAgent{Address: addresses[strings.ToLower(target.Name)], Secret: secret}
	}
	return err
}

// srun runs a script once on each host, with all of the job's CPUs and GPUs.
func (d *Dialer) srun(names []string, gpus gpuRequest, script string, env []string) command {
	// These would cut the step down to one task's share. Ranks still get them.
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return hasAnyPrefix(variable, "SLURM_CPUS_PER_", "SRUN_CPUS_PER_", "SLURM_TRES_", "SLURM_NTASKS", "SLURM_NPROCS=",
			"SLURM_GPUS=", "SLURM_GPUS_PER_TASK=", "SLURM_GPU_BIND=", "SLURM_DISTRIBUTION=", "SLURM_CPU_BIND", "SLURM_HINT=", "SLURM_EXACT=",
			"SLURM_LABELIO=", "SLURM_WHOLE=", "SLURM_OVERLAP=")
	})
	// As variables, a Slurm that is too old for them passes over these.
	env = append(env, "SLURM_EXTERNAL_LAUNCHER=1", "SLURM_WHOLE=1")
	if !gpus.exclusive {
		env = append(env, "SLURM_OVERLAP=1")
	}
	count := strconv.Itoa(len(names))
	return command{
		args: slices.Concat([]string{d.program(), "--nodelist=" + machines.Fold(names), "--nodes=" + count, "--ntasks=" + count,
			"--ntasks-per-node=1", "--cpu-bind=none", "--mpi=none", "--kill-on-bad-exit=0", "--wait=0", "--export=ALL",
			"--job-name=gompiexec", "--chdir=/", "--input=all"}, gpus.options, d.Args, []string{"/bin/sh", "-c", script}),
		env:    append(inherited, env...),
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

// runStep returns each agent's address, by its host's name in lower case.
func (d *Dialer) runStep(ctx context.Context, names []string, gpus gpuRequest, secret string) (addresses map[string]string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer func() {
		if err != nil {
			cancel(err)
		}
	}()
	c := d.srun(names, gpus, startScript(modeListen), []string{secretVariable + "=" + secret, portsVariable + "=" + sockets.PortRange(d.Ports).String()})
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
	srun, err := d.start(ctx, c)
	if err != nil {
		return nil, err
	}
	defer d.limit(cancel, "srun started no agent within %v\nhint: another job step may hold the hosts; -launcher ssh does without srun")()
	for addresses = map[string]string{}; len(addresses) < len(names); {
		said, err := srun.awaitMarker()
		if err != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
		name, address, _ := strings.Cut(said, " ")
		addresses[strings.ToLower(name)] = address
	}
	return addresses, nil
}
