#pragma once

#include <algorithm>
#include <cstddef>
#include <list>
#include <utility>
#include <vector>

namespace inferfuse {

/// A small map that forgets its least recently used entry when it is full.
template <class Key, class Item>
class Recent {
 public:
  explicit Recent(std::size_t capacity) : capacity_(capacity) {}

  /// Null if `key` is not there.
  Item* find(const Key& key) {
    const auto found = std::ranges::find(entries_, key, &std::pair<Key, Item>::first);
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    return &found->second;
  }

  /// The item of `key`, which `make()` provides if it is not there.
  template <class Make>
  Item& find_or_make(const Key& key, const Make& make) {
    if (Item* found = find(key)) return *found;
    entries_.emplace_front(key, make());
    if (entries_.size() > capacity_) entries_.pop_back();
    return entries_.front().second;
  }

  /// Forgets all but the latest entries.
  void keep_at_most(std::size_t count) {
    while (entries_.size() > count) entries_.pop_back();
  }

  /// The items, the latest first.
  std::vector<Item> items() const {
    std::vector<Item> list;
    for (const auto& entry : entries_) list.push_back(entry.second);
    return list;
  }

  template <class Predicate>
  void erase_if(const Predicate& has_to_go) {
    entries_.remove_if([&](const auto& entry) { return has_to_go(entry.first); });
  }

 private:
  std::size_t capacity_;
  std::list<std::pair<Key, Item>> entries_;
};

}  // namespace inferfuse
