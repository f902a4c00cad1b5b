// Watching the cgroup's CPU limit would cost each start four files.
//
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0

// Gompiexec starts MPI programs on one host or many.
package main

import (
	"os"

	"gompiexec/launcher"
	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/fleet"
	"gompiexec/launcher/guard"
	_ "gompiexec/launcher/headstart"
	"gompiexec/launcher/streams"
	"gompiexec/launcher/transport"
	"gompiexec/launcher/tree"
	"gompiexec/launcher/wire"
)

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) int {
	defer guard.Discard()
	if len(args) > 0 {
		// The same program is also each host's agent, and their helpers.
		switch args[0] {
		case transport.AgentOption:
			return status(fleet.ServeRemote(args[1:]), wire.StatusFailure)
		case fleet.KeeperOption:
			return status(fleet.ServeKeeper(), wire.StatusFailure)
		case guard.SweepOption:
			return status(guard.Sweep(args[len(args)-1], tree.Sweep), wire.StatusFailure)
		case cmdline.SingletonOption:
			return status(launcher.ServeSingleton(args[len(args)-1]), wire.StatusFailure)
		case streams.RestoreOption:
			return status(streams.RestoreIfKilled(), wire.StatusFailure)
		case transport.KeepAliveOption:
			return status(transport.KeepAlive(args[len(args)-1]), wire.StatusFailure)
		}
	}
	request, err := cmdline.Parse(args)
	if err != nil {
		return status(err, wire.StatusUsage)
	}
	return launcher.Run(request)
}

func status(err error, failure int) int {
	if err == nil {
		return 0
	}
	launcher.Complain(err)
	return failure
}
