package machines

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxLines = 4 * MaxHosts

// EachEntry is EachLine without # comments and blank lines.
func EachEntry(name string, r io.Reader, parse func(entry string) error) error {
	return EachLine(name, r, func(line string) error {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line == "" {
			return nil
		}
		return parse(line)
	})
}

// EachLine calls parse with each line of a file that users type, trimmed. An
// error gets the file's name and the line's number in front.
func EachLine(name string, r io.Reader, parse func(line string) error) error {
	return EachNumberedLine(name, r, func(_ int, line string) error { return parse(line) })
}

// EachNumberedLine is the same, and also gives each line's number.
func EachNumberedLine(name string, r io.Reader, parse func(number int, line string) error) error {
	scanner := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	number := 0
	for scanner.Scan() {
		// A lone carriage return ends a line too.
		for line := range strings.SplitSeq(scanner.Text(), "\r") {
			if number++; number > maxLines {
				return fmt.Errorf("%s: more than %d lines", name, maxLines)
			}
			if err := parse(number, strings.TrimSpace(line)); err != nil {
				return fmt.Errorf("%s:%d: %w", name, number, err)
			}
		}
	}
	if errors.Is(scanner.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("%s:%d: the line is longer than %d bytes", name, number+1, bufio.MaxScanTokenSize)
	}
	return scanner.Err()
}
