package apinfo

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
)

// maxFileSize is well above the file of the largest job that we launch.
const maxFileSize = 1 << 30

// Decode reads a file and checks that it agrees with itself: the format has no
// magic number or checksum.
func Decode(r io.Reader) (*Job, error) {
	start := make([]byte, sectionTableAt)
	if _, err := io.ReadFull(r, start); err != nil {
		return nil, fmt.Errorf("the header is cut short: %w", err)
	}
	job := &Job{Version: int32At(start, 0)}
	format, ok := layoutOf(job.Version)
	if !ok {
		return nil, fmt.Errorf("its version is %d, not 1 or 5", job.Version)
	}
	size := binary.LittleEndian.Uint64(start[8:])
	if size < uint64(format.header) || size > maxFileSize {
		return nil, fmt.Errorf("the header gives an impossible size, %d bytes", size)
	}
	file, err := io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(start), r), int64(size)+1))
	if err != nil {
		return nil, err
	}
	if uint64(len(file)) != size {
		return nil, fmt.Errorf("it does not have the %d bytes that its header gives", size)
	}

	sections, err := format.sections(file)
	if err != nil {
		return nil, err
	}
	job.Profiles = len(sections[profiles]) / format.record[profiles]
	job.NICs = len(sections[nics]) / format.record[nics]
	for b := range slices.Chunk(sections[commands], format.record[commands]) {
		job.Commands = append(job.Commands, Command{int32At(b, 0), int32At(b, 4), int32At(b, 8)})
	}
	for b := range slices.Chunk(sections[ranks], format.record[ranks]) {
		job.Ranks = append(job.Ranks, Rank{int32At(b, 0), int32At(b, 4), int32At(b, 8)})
	}
	for b := range slices.Chunk(sections[nodes], format.record[nodes]) {
		name, _, terminated := bytes.Cut(b[4:], []byte{0})
		if !terminated {
			return nil, fmt.Errorf("the name of node %d has no end", len(job.Nodes))
		}
		job.Nodes = append(job.Nodes, Node{int32At(b, 0), string(name)})
	}
	if err := job.check(); err != nil {
		return nil, err
	}
	return job, nil
}

func (l layout) sections(file []byte) (sections [sectionCount][]byte, err error) {
	end, size := uint64(l.header), uint64(len(file))
	for s, name := range sectionNames {
		entry := file[sectionTableAt+s*sectionEntrySize:]
		record, offset := binary.LittleEndian.Uint64(entry), binary.LittleEndian.Uint64(entry[8:])
		count := uint64(binary.LittleEndian.Uint32(entry[16:]))
		if record != uint64(l.record[s]) {
			return sections, fmt.Errorf("its %s records have %d bytes, not %d", name, record, l.record[s])
		}
		if offset < end || offset > size || count*record > size-offset {
			return sections, fmt.Errorf("its %s section overlaps another or lies outside the file", name)
		}
		end = offset + count*record
		sections[s] = file[offset:end]
	}
	return sections, nil
}

func (j *Job) check() error {
	perCommand, perNode := make([]int, len(j.Commands)), make([]int, len(j.Nodes))
	for i, r := range j.Ranks {
		if r.Command < 0 || r.Command >= len(j.Commands) || r.Node < 0 || r.Node >= len(j.Nodes) {
			return fmt.Errorf("rank %d names command %d and node %d, of %d and %d",
				i, r.Command, r.Node, len(j.Commands), len(j.Nodes))
		}
		perCommand[r.Command]++
		perNode[r.Node]++
	}
	type seat struct{ node, localRank int }
	taken := make(map[seat]bool, len(j.Ranks))
	for i, r := range j.Ranks {
		if r.LocalRank < 0 || r.LocalRank >= perNode[r.Node] || taken[seat{r.Node, r.LocalRank}] {
			return fmt.Errorf("rank %d cannot be local rank %d of node %d", i, r.LocalRank, r.Node)
		}
		taken[seat{r.Node, r.LocalRank}] = true
	}
	for i, c := range j.Commands {
		if c.Ranks != perCommand[i] {
			return fmt.Errorf("command %d claims %d ranks but has %d", i, c.Ranks, perCommand[i])
		}
		if c.RanksPerNode < 0 || c.CPUsPerRank < 0 {
			return fmt.Errorf("command %d has a negative count", i)
		}
	}
	return nil
}

func int32At(b []byte, offset int) int { return int(int32(binary.LittleEndian.Uint32(b[offset:]))) }
