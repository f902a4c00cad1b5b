package wire

import (
	"bufio"
	"bytes"
	"reflect"
	"testing"
)

func encode(t testing.TB, f Frame) []byte {
	var buffer bytes.Buffer
	w := bufio.NewWriter(&buffer)
	if WriteFrame(w, f) != nil || w.Flush() != nil {
		t.Fatalf("cannot write %+v", f)
	}
	return buffer.Bytes()
}

func TestEveryMessageSurvives(t *testing.T) {
	messages := []Message{&Job{Env: []string{"A=\xff\x00"}}, &Output{Open: true, Data: []byte("\xfe")}, &FilePart{Left: 1, Data: []byte("a")}}
	for _, kind := range kinds[1:] {
		if m := reflect.New(reflect.TypeOf(kind).Elem()).Interface().(Message); reflect.TypeOf(m) != reflect.TypeFor[*Input]() && reflect.TypeOf(m) != reflect.TypeFor[*FilePart]() {
			messages = append(messages, m)
		}
	}
	for _, m := range messages {
		sent := Frame{Job: 3, Hosts: []HostID{-1, 70000}, Message: m}
		if got, err := ReadFrame(bytes.NewReader(encode(t, sent))); err != nil || !reflect.DeepEqual(got, sent) {
			t.Errorf("%#v comes back as %#v, %v", m, got.Message, err)
		}
	}
	if _, err := ReadFrame(bytes.NewReader([]byte("Welcome to the cluster\n"))); err == nil {
		t.Error("text was taken for a frame")
	}
}

func FuzzReadFrame(f *testing.F) {
	f.Add(encode(f, Frame{Message: &World{Names: []string{"a"}}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) > headerSize && data[1]|data[5]|data[9] == 0 { // larger lengths only cost memory
			if frame, err := ReadFrame(bytes.NewReader(data)); err == nil {
				encode(t, frame)
			}
		}
	})
}
