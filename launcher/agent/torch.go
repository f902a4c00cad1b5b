package agent

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/procfs"

	"gompiexec/launcher/sockets"
	"gompiexec/launcher/wire"
)

// With --torch, ranks get what torchrun gives its workers ("Environment Variables" in its manual).
// Rank 0 then serves PyTorch's store itself.

// offerStore reserves a port, in case rank 0 comes here.
func (a *agent) offerStore(m *wire.Survey) (netip.AddrPort, error) {
	port, reservation, err := sockets.PortRange(m.Ports).Reserve()
	if err != nil {
		return netip.AddrPort{}, errors.New("cannot reserve a port for PyTorch: " + err.Error())
	}
	if earlier := a.reservation.Swap(reservation); earlier != nil {
		earlier.Close()
	}
	address := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	if n := findInterface(m.Interface); n != nil {
		address = n.address
	} else if n := mainNetwork(); n != nil && !a.Alone {
		address = n.address
	}
	return netip.AddrPortFrom(address, port), nil
}

// mainNetwork returns the one that our name resolves to or, if that is loopback, the one with the default route.
func mainNetwork() *network {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	name, _ := os.Hostname()
	named, routed := lookUp(ctx, name), defaultInterface()
	for _, wanted := range []func(string, netip.Addr) bool{
		func(_ string, address netip.Addr) bool { return slices.Contains(named, address) },
		func(link string, _ netip.Addr) bool { return link == routed },
		func(string, netip.Addr) bool { return true },
	} {
		if n := findNetwork(func(link string, address netip.Addr) bool { return !address.IsLoopback() && wanted(link, address) }); n != nil {
			return n
		}
	}
	return nil
}

func defaultInterface() string {
	fs, _ := procfs.NewDefaultFS()
	routes, _ := fs.NetRoute()
	for _, route := range routes {
		if route.Mask == 0 {
			return route.Iface
		}
	}
	return ""
}

// addTorchEnv adds to the variables for all of a host's ranks.
func (w *world) addTorchEnv(s *sharedEnv) {
	w.guard.NoteMPI() // its OpenMP makes shared memory too
	size, hosts := strconv.Itoa(w.size), w.Layout.Hosts()
	// Inherited ones would be wrong after a restart, so only an option overrides these.
	s.inherited["MASTER_ADDR"], s.inherited["MASTER_PORT"] = w.Torch.Address, strconv.Itoa(int(w.Torch.Port))
	s.defaults = append(s.defaults, "MASTER_ADDR="+w.Torch.Address, "MASTER_PORT="+s.inherited["MASTER_PORT"], "TORCH_NCCL_ASYNC_ERROR_HANDLING=1")
	s.fixed = append(s.fixed,
		"WORLD_SIZE="+size, "ROLE_WORLD_SIZE="+size, "ROLE_NAME=default", "LOCAL_WORLD_SIZE="+strconv.Itoa(len(w.ranks)),
		"GROUP_RANK="+strconv.Itoa(slices.Index(hosts, w.number)), "GROUP_WORLD_SIZE="+strconv.Itoa(len(hosts)),
		"TORCHELASTIC_RESTART_COUNT="+strconv.Itoa(w.job.Restart), "TORCHELASTIC_MAX_RESTARTS="+strconv.Itoa(w.Torch.Restarts),
		"TORCHELASTIC_RUN_ID="+w.job.ID, "TORCHELASTIC_USE_AGENT_STORE=False")
	if len(w.ranks) > 1 && !w.Torch.PlansThreads {
		s.defaults = append(s.defaults, "OMP_NUM_THREADS=1")
	}
	// Gloo goes by the host's name, which often resolves to loopback.
	if len(hosts) > 1 && s.network == nil {
		if n := mainNetwork(); n != nil {
			s.defaults = append(s.defaults, "GLOO_SOCKET_IFNAME="+n.name)
		}
	}
}

func torchRankEnv(r *rank) []string {
	number := strconv.Itoa(r.proc.Rank)
	return []string{"RANK=" + number, "ROLE_RANK=" + number, "LOCAL_RANK=" + strconv.Itoa(r.Local)}
}
