package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// setting is one value in protobuf's text format. A list is read as its name repeated.
//
// The protobuf library reads this format only against Triton's whole schema. Reading it with no
// schema also lets a setting from a newer Triton be named in a warning.
type setting struct {
	name     string
	line     int
	text     string     // of a number, a word or a string
	children []*setting // of a message
	message  bool
	used     bool // whether tenon has acted on it
}

// token matches space and comments, then one string, word or mark.
var token = regexp.MustCompile(`^(?:[\s\x{a0}]|#.*)*("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[-+.\w]+|.|$)`)

type textParser struct {
	rest  string
	token string // the next one; "" at the end
	line  int
}

// parseText reads a whole file. Its errors start with the line.
func parseText(text string) (*setting, error) {
	p := &textParser{rest: text, line: 1}
	p.advance()
	root := &setting{message: true, used: true, line: 1}
	if err := p.fields(root, "", 0); err != nil {
		return nil, fmt.Errorf("%d: %w", p.line, err)
	}
	return root, nil
}

func (p *textParser) advance() string {
	match := token.FindStringSubmatch(p.rest)
	passed := p.token
	p.token, p.rest = match[1], p.rest[len(match[0]):]
	if p.token != "" {
		p.line += strings.Count(match[0], "\n")
	}
	return passed
}

func (p *textParser) accept(mark string) bool {
	if p.token != mark {
		return false
	}
	p.advance()
	return true
}

func (p *textParser) expected(what string) error {
	if p.token == "" {
		return fmt.Errorf("expected %s, but the file ends", what)
	}
	return fmt.Errorf("expected %s, not %.40q", what, p.token)
}

var word = regexp.MustCompile(`^[-+.\w]+$`)

// fields reads the settings of a message, up to and including its closing mark.
func (p *textParser) fields(parent *setting, closing string, depth int) error {
	if depth > maxNesting {
		return fmt.Errorf("settings are nested more than %d deep", maxNesting)
	}
	for !p.accept(closing) {
		if !word.MatchString(p.token) {
			return p.expected(strings.TrimSuffix("a setting's name or "+closing, " or "))
		}
		line, name := p.line, p.advance()
		p.accept(":")
		if err := p.values(parent, setting{name: name, line: line}, depth); err != nil {
			return err
		}
		_ = p.accept(",") || p.accept(";")
	}
	return nil
}

// values reads one value or a list of them, each as a copy of s.
func (p *textParser) values(parent *setting, s setting, depth int) error {
	if !p.accept("[") {
		return p.value(parent, s, depth)
	}
	for !p.accept("]") {
		s.line = p.line
		if err := p.value(parent, s, depth); err != nil {
			return err
		}
		if !p.accept(",") && p.token != "]" {
			return p.expected(", or ] in " + s.name)
		}
	}
	return nil
}

func (p *textParser) value(parent *setting, s setting, depth int) error {
	parent.children = append(parent.children, &s)
	switch {
	case p.accept("{"):
		s.message = true
		return p.fields(&s, "}", depth+1)
	case p.accept("<"):
		s.message = true
		return p.fields(&s, ">", depth+1)
	case word.MatchString(p.token):
		s.text = p.advance()
	case !isString(p.token):
		return p.expected("a value for " + s.name)
	default:
		for isString(p.token) { // strings side by side are one
			s.text += unescape(p.advance())
		}
	}
	return nil
}

func isString(token string) bool { return len(token) > 1 && (token[0] == '"' || token[0] == '\'') }

// unescape gives the text of a string token. An escape that Go does not know stands for its letter.
func unescape(token string) string {
	var text []byte
	for rest := token[1 : len(token)-1]; rest != ""; {
		r, wide, tail, err := strconv.UnquoteChar(rest, 0)
		switch {
		case err != nil:
			text, tail = append(text, rest[1]), rest[2:]
		case wide:
			text = append(text, string(r)...)
		default:
			text = append(text, byte(r))
		}
		rest = tail
	}
	return string(text)
}

// peek lists the children of a name, without counting them as used. A nil setting has none.
func (s *setting) peek(name string) []*setting {
	if s == nil {
		return nil
	}
	var found []*setting
	for _, child := range s.children {
		if child.name == name {
			found = append(found, child)
		}
	}
	return found
}

// all lists the children of a name, and counts them as used.
func (s *setting) all(name string) []*setting {
	found := s.peek(name)
	for _, child := range found {
		child.used = true
	}
	return found
}

// get is the last child of a name, or nil.
func (s *setting) get(name string) *setting {
	if found := s.all(name); len(found) > 0 {
		return found[len(found)-1]
	}
	return nil
}

func (s *setting) String() string {
	if s == nil {
		return ""
	}
	return s.text
}

func (s *setting) isTrue() bool {
	value, _ := strconv.ParseBool(s.String())
	return value
}

// unused lists the dotted names of the settings that nothing has acted on.
func (s *setting) unused(prefix string) []string {
	var names []string
	for _, child := range s.children {
		key := child.peek("key")
		switch {
		case child.used:
			names = append(names, child.unused(prefix+child.name+".")...)
		case len(key) > 0: // an entry of a map, such as parameters
			names = append(names, prefix+child.name+"."+key[0].text)
		default:
			names = append(names, prefix+child.name)
		}
	}
	return names
}
