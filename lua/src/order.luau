-- Makes `pairs` and `next` go as gopher-lua's do: whole positive keys ascending, then the rest as first set.

type Table = { [any]: any }

local WEAK: Table = { __mode = "k" }
-- gopher-lua keeps whole keys below this in a table's array part.
local ARRAY_KEYS_END: number = 67108864

-- Where each key of each table stands. Keys that came from JSON, or that nobody saw being set, share place 0.
local places: { [Table]: { [any]: number } }
local lastPlace: number = 0
-- The walks that `next` has under way.
local walks: { [Table]: { keys: { any }, positions: { [any]: number } } }
-- The computed keys of the constructors that are being evaluated.
local computed: { any }
local height: number = 0

local function isIndex(key: any): boolean
	return type(key) == "number" and key >= 1 and key < ARRAY_KEYS_END and key % 1 == 0
end

local function note(t: Table, key: any)
	local own = places[t]
	if own == nil then
		own = {}
		places[t] = own
	end
	if own[key] == nil then
		lastPlace += 1
		own[key] = lastPlace
	end
end

local MARKED: Table = table.freeze({
	__newindex = function(t: Table, key: any, value: any)
		rawset(t, key, value)
		if value ~= nil and not isIndex(key) then
			note(t, key)
		end
	end,
})

local function key(value: any): any
	height += 1
	computed[height] = value
	return value
end

-- `names` has the constructor's keys in order, with false for each computed one.
local function mark(t: Table, names: { any }?): Table
	if names then
		for position = #names, 1, -1 do
			if not names[position] then
				names[position] = computed[height]
				computed[height] = nil
				height -= 1
			end
		end
		for _, name in names do
			if t[name] ~= nil and not isIndex(name) then
				note(t, name)
			end
		end
	end
	return setmetatable(t, MARKED)
end

-- Marks a value that came from JSON, and all within it.
local function adopt(value: any): any
	if type(value) == "table" then
		local own = if value[1] == nil then table.clone(value) else nil
		for name, item in value do
			if own then
				own[name] = 0
			end
			if type(item) == "table" then
				adopt(item)
			end
		end
		places[value] = own
		setmetatable(value, MARKED)
	end
	return value
end

local function comparison(t: Table): (any, any) -> boolean
	local own = places[t] or {}
	return function(a: any, b: any): boolean
		local placeA = if isIndex(a) then a - ARRAY_KEYS_END else own[a] or 0
		local placeB = if isIndex(b) then b - ARRAY_KEYS_END else own[b] or 0
		if placeA ~= placeB then
			return placeA < placeB
		end
		return tostring(a) < tostring(b)
	end
end

local function keysOf(t: Table): { any }
	local keys, count, isList = {}, 0, true
	for name in next, t do
		count += 1
		keys[count] = name
		isList = isList and name == count
	end
	if not isList then
		table.sort(keys, comparison(t))
	end
	return keys
end

local function expectTable(t: any, name: string)
	if type(t) ~= "table" then
		error(`bad argument #1 to {name} (table expected, got {type(t)})`, 3)
	end
end

local function first(t: Table): any
	if t[1] ~= nil then
		return 1
	end
	local before, least = comparison(t), nil
	for name in next, t do
		if least == nil or before(name, least) then
			least = name
		end
	end
	return least
end

local function orderedNext(t: Table, previous: any): ...any
	expectTable(t, "next")
	if previous == nil then
		walks[t] = nil
		local name = first(t)
		if name == nil then
			return nil
		end
		return name, t[name]
	end
	local walk = walks[t]
	if walk == nil or walk.positions[previous] == nil then
		-- The caller may have cleared the key that it goes on from.
		local keys = keysOf(t)
		if t[previous] == nil then
			table.insert(keys, previous)
			table.sort(keys, comparison(t))
		end
		walk = { keys = keys, positions = {} }
		for position, name in keys do
			walk.positions[name] = position
		end
		walks[t] = walk
	end
	for position = walk.positions[previous] + 1, #walk.keys do
		local name = walk.keys[position]
		if t[name] ~= nil then
			return name, t[name]
		end
	end
	walks[t] = nil
	return nil
end

local function orderedPairs(t: Table): (() -> ...any, Table, nil)
	expectTable(t, "pairs")
	local keys, position = keysOf(t), 0
	return function(): ...any
		while position < #keys do
			position += 1
			local name = keys[position]
			if t[name] ~= nil then
				return name, t[name]
			end
		end
		return nil
	end, t, nil
end

local function unwound(to: number, ...: any): ...any
	height = to
	return ...
end

-- An error may leave a constructor half evaluated.
local function unwinding(protectedCall: (...any) -> ...any): (...any) -> ...any
	return function(...: any): ...any
		local before = height
		return unwound(before, protectedCall(...))
	end
end

local function reset()
	places, walks, computed = setmetatable({}, WEAK), setmetatable({}, WEAK), {}
	lastPlace, height = 0, 0
end

return {
	mark = mark,
	key = key,
	adopt = adopt,
	reset = reset,
	next = orderedNext,
	pairs = orderedPairs,
	pcall = unwinding(pcall),
	xpcall = unwinding(xpcall),
}
