package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

// install sends each of the hosts that a shell reaches the build that it needs.
func install(ctx context.Context, run shell, hosts int) error {
	others, err := installBuild(ctx, run, hosts, ownBuild())
	for i := 0; err == nil && i < len(others); i++ {
		var b build
		if b, err = buildFor(others[i]); err == nil {
			_, err = installBuild(ctx, run, hosts, b)
		}
	}
	return err
}

// installBuild returns the platforms of the hosts that the build is not for.
func installBuild(ctx context.Context, run shell, hosts int, b build) (others []string, err error) {
	var failures []string
	for _, dir := range cacheDirs {
		others, err := installIn(ctx, run, hosts, b, dir)
		if !errors.As(err, new(noAnswer)) {
			return others, err
		}
		failures = append(failures, err.Error())
	}
	return nil, fmt.Errorf("cannot copy gompiexec there: %s\nhint: install the same build at the same path", strings.Join(slices.Compact(failures), "; "))
}

func installIn(ctx context.Context, run shell, hosts int, b build, dir string) (others []string, err error) {
	binary, err := os.Open(b.content)
	if err != nil {
		return nil, err
	}
	defer binary.Close()
	info, err := binary.Stat()
	if err != nil {
		return nil, err
	}
	s, err := run(ctx, installScript(b, dir, info.Size()))
	if err != nil {
		return nil, err
	}
	defer s.stdin.Close()
	platforms, err := s.awaitMarkers(hosts)
	if err != nil {
		return nil, err
	}
	go func(wanted bool) {
		if wanted {
			_, _ = io.Copy(s.stdin, binary) // the script checks the size
		}
		s.stdin.Close()
	}(slices.Contains(platforms, b.platform))
	if _, err := s.awaitMarkers(hosts); err != nil {
		return nil, err
	}
	slices.Sort(platforms)
	return slices.DeleteFunc(slices.Compact(platforms), func(platform string) bool { return platform == b.platform }), s.wait()
}
