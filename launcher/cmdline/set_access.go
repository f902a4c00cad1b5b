package cmdline

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/shlex"

	"gompiexec/launcher/sockets"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
)

// This file has the options for reaching hosts.

func setHostTimeout(p *parser, text string) error {
	err := setDuration(&p.Access.Timeout, text)
	if err == nil && (p.Access.Timeout < time.Second || p.Access.Timeout > 30*24*time.Hour) {
		return errors.New("it must be from 1 second to 720h")
	}
	return err
}

// launcherOfProgram returns the launcher that a program stands for, if any.
func launcherOfProgram(program string) wire.Launcher {
	for _, l := range []wire.Launcher{wire.LaunchSSH, wire.LaunchSlurm, wire.LaunchPBS, wire.LaunchLSF, wire.LaunchSGE} {
		if slices.Contains(l.Programs(), filepath.Base(program)) {
			return l
		}
	}
	return ""
}

func setLauncher(p *parser, name string) error {
	synonyms := map[string]string{"blaunch": "lsf", "qrsh": "sge", "srun": "slurm", "pbsdsh": "pbs", "local": "fork", "tm": "pbs", "isolated": "fork"}
	name, err := oneOf(cmp.Or(synonyms[name], name), "ssh", "rsh", "slurm", "lsf", "sge", "pbs", "fork")
	p.Access.Launcher = wire.Launcher(name)
	return err
}

// setLauncherAsOpenMPI takes the parameter plm, whose rsh is ssh, and whose ^ leaves out a batch system.
func setLauncherAsOpenMPI(p *parser, name string) error {
	if p.Access.Launcher != "" {
		return nil
	}
	if name == "rsh" || strings.HasPrefix(name, "^") {
		name = "ssh"
	}
	return setLauncher(p, name)
}

func setRemoteShell(p *parser, program string) error {
	if program == "ssh" {
		return setLauncher(p, program)
	}
	return setLauncherProgram(p, program)
}

// setLauncherProgram also takes Open MPI's "ssh -p 2222 : rsh".
func setLauncherProgram(p *parser, program string) error {
	words := []string{program}
	if _, err := os.Stat(program); err != nil {
		first, _, _ := strings.Cut(program, " : ")
		if words, err = shlex.Split(first); err != nil || len(words) == 0 {
			return fmt.Errorf("%q is not a command", program)
		}
	}
	p.Access.Program = words[0]
	p.Access.Args = append(words[1:], p.Access.Args...)
	return nil
}

func addArgs(args *[]string, text string) error {
	words, err := shlex.Split(text)
	// Slurm sets this for Hydra in every job. It would break ssh, and our srun gets it as a variable.
	*args = append(*args, slices.DeleteFunc(words, func(word string) bool { return word == "--external-launcher" })...)
	return err
}

func setFanOut(p *parser, n string) error { return setCount(&p.Access.FanOut, n, 1, machines.MaxHosts) }

func setPortRange(p *parser, text string) error {
	ports, err := sockets.ParsePortRange(text)
	p.Access.Ports = wire.PortRange(ports)
	return err
}

func noTree(p *parser, _ string) error {
	p.Access.FanOut = machines.MaxHosts
	return nil
}
