package launcher

import (
	"math/rand/v2"
	"os"
	"strconv"
	"strings"

	"gompiexec/launcher/plan"
	"gompiexec/launcher/sockets"
	"gompiexec/launcher/wire"
)

// portClaims holds, by world, a name for each block of ports that Cray PMI has been given.
// A concurrent job's ranks may not be listening yet, but its launcher has the name.
type portClaims map[int]*os.File

// claim picks ports that nothing listens on, on any host. They lie below the ephemeral range.
func (c portClaims) claim(w *wire.World, hosts []*plan.Host) string {
	const first, blockSize, blocks = 20000, 16, 750
	busy := map[int]bool{}
	for _, h := range hosts {
		if h.Hello == nil {
			continue
		}
		for _, port := range h.Hello.BusyPorts {
			if port >= first {
				busy[(int(port)-first)/blockSize] = true
			}
		}
	}
	block := rand.N(blocks)
	for tries := 0; len(hosts) > 1 && tries < blocks; tries, block = tries+1, (block+1)%blocks {
		if busy[block] {
			continue
		}
		if claim, err := sockets.Listen("ports/" + strconv.Itoa(block)); err == nil {
			c[w.ID] = claim
			break
		}
	}
	ports := make([]string, min(len(w.Commands)+1, blockSize))
	for i := range ports {
		ports[i] = strconv.Itoa(first + block*blockSize + i)
	}
	return strings.Join(ports, ",")
}

func (c portClaims) release(world int) {
	if claim := c[world]; claim != nil {
		claim.Close()
		delete(c, world)
	}
}

func (c portClaims) releaseAll() {
	for world := range c {
		c.release(world)
	}
}
