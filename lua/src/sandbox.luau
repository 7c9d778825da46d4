-- Builds all that a script can see, from an allow-list. Returns the two functions that run one call.

type Table = { [any]: any }
type Function = (...any) -> ...any

-- Each function of `host.kube` returns an error message, or else nil and its result.
local order: Table, host: Table = ...

local TEXT_BYTES_MAX: number = 1000000
-- One step of a pattern search cannot be interrupted, and may cost this product.
local SEARCH_COST_MAX: number = 1e8
-- Under this product Luau's own plain search is over at once.
local SHORT_SEARCH_COST: number = 1e5
-- Up to this length Go sorts by insertion.
local SHORT_LIST_MAX: number = 12
local PRINTS_MAX: number = 20

local prints: number = 0
local wasSeeded: boolean = false

local function picked(from: Table, names: string): Table
	local into = {}
	for name in string.gmatch(names, "%S+") do
		into[name] = from[name]
	end
	return into
end

local function forbid(into: Table, names: string)
	for name in string.gmatch(names, "%S+") do
		into[name] = function()
			error(`{name} is not supported`, 2)
		end
	end
end

local function length(text: any): number
	local bytes = if type(text) == "string" then #text else 1
	if bytes > TEXT_BYTES_MAX then
		error(`a string of {bytes} bytes is over the limit of {TEXT_BYTES_MAX}`)
	end
	return bytes
end

local function limited(original: Function): Function
	return function(text: any, ...: any): ...any
		length(text)
		return original(text, ...)
	end
end

local function searching(original: Function): Function
	return function(text: any, pattern: any, ...: any): ...any
		if length(text) * length(pattern) > SEARCH_COST_MAX then
			error(`the subject's length times the pattern's is over the limit of {SEARCH_COST_MAX}`)
		end
		return original(text, pattern, ...)
	end
end

local strings = picked(string, "char len")
forbid(strings, "dump gsub rep")
for name, original in picked(string, "byte lower reverse sub upper") do
	strings[name] = limited(original)
end
strings.match, strings.gmatch = searching(string.match), searching(string.gmatch)
strings.gfind = strings.gmatch

local findPattern = searching(string.find)
function strings.find(text: any, pattern: any, init: any, plain: any): ...any
	if length(text) * length(pattern) <= SHORT_SEARCH_COST or type(text) ~= "string" or type(pattern) ~= "string" then
		return string.find(text, pattern, init, plain)
	elseif not plain and string.find(pattern, "[%^%$%*%+%?%.%(%[%%%-]") then
		return findPattern(text, pattern, init)
	end
	local from = string.find(text, "", init, true)
	local at = from and host.find(text, pattern, from)
	if at then
		return at, at + #pattern - 1
	end
	return nil
end

-- Go's verbs: %s, %v and %t take any value, and no verb raises for a value of the wrong type.
function strings.format(template: any, ...: any): string
	length(template)
	local values, position = table.pack(...), 0
	local adapted = string.gsub(template, "(%%[^%a%%*]*)(.?)", function(flags: string, verb: string): string?
		if verb == "%" then
			return nil
		end
		position += 1
		local value = values[position]
		if verb == "s" or verb == "v" or verb == "t" then
			values[position] = tostring(value)
			return flags .. "s"
		elseif verb == "q" then
			values[position] = tostring(value)
		elseif string.find(verb, "[cdeEfgGiouxX]") and tonumber(value or "") == nil then
			values[position] = tostring(value)
			return "%s"
		end
		return nil
	end)
	return string.format(adapted, table.unpack(values, 1, math.max(values.n, position)))
end

local tables = picked(table, "getn insert maxn remove")
function tables.concat(list: Table, separator: any, first: any, last: any): string
	local count = table.getn(list)
	return table.concat(list, separator, math.max(first or 1, 1), math.min(last or count, count))
end

local function ascending(a: any, b: any): boolean
	return a < b
end

-- A short list is sorted as Go sorts it, so that its ties come out in Karmada's order. For a long one, only a
-- comparator written in Lua lets the deadline in, and Luau's sort raises if that puts a value before its equal.
function tables.sort(list: Table, comparator: Function?)
	local before: Function, count: number = comparator or ascending, table.getn(list)
	if count > SHORT_LIST_MAX then
		return table.sort(list, function(a: any, b: any): boolean
			return before(a, b) and not (comparator and before(b, a))
		end)
	end
	for last = 2, count do
		local at = last
		while at > 1 and before(list[at], list[at - 1]) do
			list[at], list[at - 1] = list[at - 1], list[at]
			at -= 1
		end
	end
end

local maths = picked(
	math,
	"abs acos asin atan atan2 ceil cos cosh deg exp floor fmod frexp huge ldexp log log10 max min modf pi pow rad "
		.. "random sin sinh sqrt tan tanh"
)
function maths.mod(a: number, b: number): number
	return a % b
end
function maths.randomseed(seed: number)
	wasSeeded = true
	math.randomseed(seed)
end

-- Karmada knows %F and %P, and leaves as it is whatever it does not know.
local function date(template: any, time: any): any
	local zone = if type(template) == "string" and string.sub(template, 1, 1) == "!" then "!" else ""
	local adapted = string.gsub(template or "%c", "%%(.?)", function(letter: string): string?
		if letter == "F" then
			return "%Y-%m-%d"
		elseif letter == "P" then
			return string.lower(os.date(zone .. "%p", time))
		end
		return if string.find(letter, "[aAbBcdHIjmMpSUwWxXyYzZ%%]") then nil else "%%" .. letter
	end)
	return os.date(adapted, time)
end

local kube = {}
for name, call in host.kube do
	kube[name] = function(...: any): any
		local failure, result = call(...)
		if failure then
			error(`kube.{name}: {failure}`, 2)
		end
		return order.adopt(result)
	end
end

local modules: { [string]: Table } = {
	kube = table.freeze(kube),
	string = table.freeze(strings),
	table = table.freeze(tables),
	math = table.freeze(maths),
	os = table.freeze({ time = os.time, date = limited(date) }),
}
getmetatable("").__index = strings
table.freeze(getmetatable(""))

local globals = picked(_G, "assert error ipairs select tonumber tostring type unpack")
forbid(globals, "collectgarbage dofile getfenv getmetatable load loadfile loadstring module newproxy")
forbid(globals, "rawequal rawget rawset setfenv setmetatable")
for _, more in { picked(order, "next pairs pcall xpcall"), picked(modules, "string table math os") } do
	for name, value in more do
		globals[name] = value
	end
end
globals._VERSION = "Lua 5.1"
globals._G = false

function globals.require(name: any): Table
	return modules[name] or error(`module {tostring(name)} is not supported`, 2)
end

function globals.print(...: any)
	prints += 1
	if prints <= PRINTS_MAX then
		local words = table.pack(...)
		for position = 1, words.n do
			words[position] = tostring(words[position])
		end
		host.print(table.concat(words, "\t"))
	end
end

-- A flat copy, since scripts overwrite built-ins and read nil back.
local function freshGlobals(): Table
	order.reset()
	prints = 0
	if wasSeeded then
		wasSeeded = false
		math.randomseed(os.clock() * 1e6 % 2147483647)
	end
	local fresh = table.clone(globals)
	fresh._G = fresh
	return fresh
end

local function start(chunk: Function, ...: any)
	for _, argument in { ... } do
		order.adopt(argument)
	end
	chunk(order.mark, order.key)()
end

return freshGlobals, start
