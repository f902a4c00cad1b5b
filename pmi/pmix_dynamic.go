package pmi

import (
	"strings"

	"gompiexec/pmi/bfrops"
)

// Open MPI builds connect, accept and spawn on publish and lookup.

func (r pmixRequest) publish() error {
	const untilFirstRead = 1
	r.One().Uint32() // the uid
	infos := r.Infos()
	if r.Err() != nil {
		return r.Err()
	}
	publish := &Publish{ReadOnce: infos.Number("pmix.persist") == untilFirstRead}
	for _, info := range infos {
		if !strings.HasPrefix(info.Key, "pmix.") { // those are options
			publish.Pairs = append(publish.Pairs, Pair{info.Key, string(info.Value)})
		}
	}
	return r.call(&Call{Publish: publish}, nil, func(reply *Reply) { r.reply(outcome(reply, statusDuplicateKey)) })
}

func (r pmixRequest) lookup(unpublish bool) error {
	r.One().Uint32() // the uid
	keys := bfrops.Repeat(r.Decoder, r.One().Size(), func() string { return r.One().Text() })
	options := r.Infos()
	if r.Err() != nil {
		return r.Err()
	}
	if unpublish {
		return r.call(&Call{Unpublish: &Lookup{Keys: keys}}, nil, func(reply *Reply) { r.reply(outcome(reply, statusNotFound)) })
	}
	expiry, cancel := timeout(options)
	return r.call(&Call{Lookup: &Lookup{Keys: keys, Wait: options.Has("pmix.wait")}}, expiry.Done(), func(reply *Reply) {
		defer cancel()
		failure := statusNotFound
		if expiry.Err() != nil {
			failure = statusTimeout
		}
		body := outcome(reply, failure)
		if !reply.Failed {
			body = body.List(len(reply.Found))
		}
		for _, name := range reply.Found {
			body = append(body.Proc(r.host.pmixProc(name.Owner)).Text(name.Key), name.Value...)
		}
		r.reply(body)
	})
}

func (r pmixRequest) spawn() error {
	options, apps := r.Infos(), bfrops.List(r.Decoder, r.App)
	if r.Err() != nil {
		return r.Err()
	}
	spawn := &Spawn{}
	for _, app := range apps {
		// The environment carries the parent's port.
		command := SpawnCommand{Args: []string{app.Command}, Ranks: app.Ranks, Env: app.Env, Dir: app.Dir}
		if len(app.Args) > 1 {
			command.Args = append(command.Args, app.Args[1:]...)
		}
		for _, infos := range []bfrops.Infos{options, app.Infos} {
			for _, info := range infos {
				command.hint(info.Key, info.Value.Text())
				if info.Key == "pmix.envar.set" {
					command.Env = append(command.Env, info.Value.Envar())
				}
			}
		}
		spawn.Commands = append(spawn.Commands, command)
	}
	return r.call(&Call{Spawn: spawn}, nil, func(reply *Reply) {
		body := outcome(reply, statusError)
		if !reply.Failed {
			body = append(body, r.jobInfo(r.host.world(reply.World), false)...)
		}
		r.reply(body)
	})
}

func outcome(reply *Reply, failure status) bfrops.Buffer {
	if reply.Failed {
		return failure.reply()
	}
	return statusOK.reply()
}
