package fairshare

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"gompiexec/machines"
)

// This file reads the files of OpenPBS's scheduler, but for its tree of groups.

// Settings is what a pool takes from sched_config.
type Settings struct {
	HalfLife      time.Duration
	UnknownShares int
	// Unheeded is the lines that ask for another kind of fair share than ours.
	Unheeded []error
}

// ourRule is the keys on fair share for which a pool has only one value.
var ourRule = map[string]string{"fairshare_usage_res": "cput", "fairshare_entity": "euser", "fairshare_enforce_no_shares": "false"}

// parseSettings passes over the keys for the rest of a scheduler's work.
func parseSettings(name string, r io.Reader) (Settings, error) {
	s := Settings{UnknownShares: 10}
	period, factor := 24*time.Hour, 0.5
	err := machines.EachEntry(name, r, func(line string) (err error) {
		key, rest, found := strings.Cut(line, ":")
		if !found {
			return errors.New(`a line is "key: value"`)
		}
		key = strings.ToLower(strings.TrimSpace(key))
		value := strings.ToLower(strings.Join(strings.Fields(rest), " "))
		value = strings.Trim(strings.TrimSuffix(value, " all"), `"`) // OpenPBS's prime time
		switch key {
		case "half_life", "fairshare_decay_time":
			period, err = parseClock(key, value)
		case "fairshare_decay_factor":
			if factor, err = strconv.ParseFloat(value, 64); err != nil || !(factor > 0 && factor < 1) {
				err = fmt.Errorf("%s must be between 0 and 1, not %q", key, value)
			}
		case "unknown_shares":
			s.UnknownShares, err = parseNumber(key, value)
		default:
			if ours := ourRule[key]; ours != "" && value != ours {
				s.Unheeded = append(s.Unheeded, fmt.Errorf("%s: %s is not supported, and is taken as %s", name, key, ours))
			}
		}
		return err
	})
	const longest = 1 << 62
	s.HalfLife = time.Duration(max(1, min(float64(period)/-math.Log2(factor), longest)))
	return s, err
}

// parseClock reads [[HOURS:]MINUTES:]SECONDS.
func parseClock(key, text string) (time.Duration, error) {
	seconds, parts := 0, strings.Split(text, ":")
	for _, part := range parts {
		n, err := parseNumber("", part)
		seconds = 60*seconds + n
		if err != nil || len(parts) > 3 || seconds > math.MaxInt32 {
			seconds = 0
			break
		}
	}
	if seconds == 0 {
		return 0, fmt.Errorf("%s must be a time like 24:00:00, not %q", key, text)
	}
	return time.Duration(seconds) * time.Second, nil
}

// parsePBSUsage reads records of a name and, in their last 8 bytes, a usage. Version 2 of the
// file has longer names, and a header: a tag, the version and the time of the last decay
// (read_usage in the scheduler's fairshare.cpp).
func parsePBSUsage(r io.Reader, now time.Time) (map[string]Charge, error) {
	const headerSize, versionAt = 32, 16
	data, err := io.ReadAll(io.LimitReader(r, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	recordSize, nameSize := 24, 9
	if bytes.HasPrefix(data, []byte("PBS_MAG!")) {
		if len(data) < headerSize || pbsNumber(data[versionAt:]) != 2 {
			return nil, errors.New("its header is not that of version 2")
		}
		data, recordSize, nameSize = data[headerSize:], 64, 50
	}
	if len(data)%recordSize != 0 {
		return nil, fmt.Errorf("its %d bytes are not whole records of %d", len(data), recordSize)
	}
	charges, number := map[string]Charge{}, 0
	for record := range slices.Chunk(data, recordSize) {
		number++
		name, _, _ := strings.Cut(string(record[:nameSize]), "\x00")
		charge := Charge{pbsNumber(record[recordSize-8:]), now}
		if name == "" || charge.check() != nil || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return nil, fmt.Errorf("record %d has no valid name and usage", number)
		}
		charges[name] = charge
	}
	return charges, nil
}

// pbsNumber reads a double, as today, or an integer, as in the first OpenPBS. No real usage
// can be taken for the other kind.
func pbsNumber(data []byte) float64 {
	bits := binary.LittleEndian.Uint64(data)
	if bits < 1<<53 {
		return float64(bits)
	}
	return math.Float64frombits(bits)
}
