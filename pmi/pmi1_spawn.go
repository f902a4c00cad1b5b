package pmi

import (
	"slices"
	"strconv"
	"strings"
)

// maxSpawnBytes bounds one spawn request. Linux takes 2 MiB of arguments.
const maxSpawnBytes = 4 << 20

// spawnRequest gathers the blocks of one spawn: one for each command, with a
// field on each line. Only the last block gets a reply.
type spawnRequest struct {
	Spawn
	bytes int
	err   error
}

func (s *pmi1Session) readSpawn() {
	request := &s.spawn
	fields := map[string]string{}
	for {
		line, err := s.readLine()
		if err != nil {
			return
		}
		if line == "endcmd" {
			break
		}
		key, value, _ := strings.Cut(line, "=")
		if request.bytes += len(line) + entryCost; request.bytes > maxSpawnBytes {
			request.err = errTooLong
		}
		if request.err == nil || key == "totspawns" || key == "spawnssofar" {
			fields[key] = value
		}
	}
	if request.err == nil {
		request.err = request.addBlock(fields)
	}
	if fields["spawnssofar"] != fields["totspawns"] {
		return
	}
	spawn, err := request.Spawn, request.err
	if *request = (spawnRequest{}); err != nil {
		s.reply("spawn_result", "", err)
		return
	}
	s.ask("spawn_result", &Call{Spawn: &spawn})
}

func (r *spawnRequest) addBlock(fields map[string]string) error {
	ranks, err := strconv.Atoi(fields["nprocs"])
	if err != nil || fields["execname"] == "" {
		return errMalformed
	}
	command := SpawnCommand{Args: []string{fields["execname"]}, Ranks: ranks}
	for i := 1; ; i++ {
		arg, ok := fields["arg"+strconv.Itoa(i)]
		if !ok {
			break
		}
		command.Args = append(command.Args, arg)
	}
	for _, hint := range numberedPairs(fields, "info_key_", "info_val_") {
		command.hint(hint.Key, hint.Value)
	}
	// Intel MPI repeats these in each block.
	for _, pair := range numberedPairs(fields, "preput_key_", "preput_val_") {
		if len(r.Commands) == 0 || !slices.Contains(r.Preput, pair) {
			r.Preput = append(r.Preput, pair)
		}
	}
	r.Commands = append(r.Commands, command)
	return nil
}

func numberedPairs(fields map[string]string, keyPrefix, valuePrefix string) []Pair {
	var pairs []Pair
	for i := 0; ; i++ {
		key, ok := fields[keyPrefix+strconv.Itoa(i)]
		if !ok {
			return pairs
		}
		pairs = append(pairs, Pair{key, fields[valuePrefix+strconv.Itoa(i)]})
	}
}
